//go:build vm

package vm

import (
	"errors"
	"log"
	"os"
	"os/exec"
	"syscall"
	"testing"
)

// These variables turn the test binary into programs that the guest's busybox lacks.
const (
	saveVariable = "VM_SAVE" // saves the file that it names
	lockVariable = "VM_LOCK" // takes a flock on standard input, or fails at once
)

func TestMain(m *testing.M) {
	var err error
	switch {
	case os.Getenv(saveVariable) != "":
		err = saveAroundAChild(os.Getenv(saveVariable))
	case os.Getenv(lockVariable) != "":
		err = syscall.Flock(0, syscall.LOCK_EX|syscall.LOCK_NB)
	default:
		os.Exit(m.Run())
	}
	if err != nil {
		log.Fatal(err)
	}
}

func saveAroundAChild(path string) error {
	file, err := os.Create(path)
	if err != nil {
		return err
	}
	_, before := file.WriteString("before ")
	child := exec.Command("true").Run()
	_, after := file.WriteString("and after")
	return errors.Join(before, child, after, file.Close())
}
