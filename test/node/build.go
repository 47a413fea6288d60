package node

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime/debug"
	"slices"
	"sync"
)

// racing reports whether this binary, and so the stagefs that it builds, detects data races.
func racing() bool {
	info, ok := debug.ReadBuildInfo()
	return ok && slices.Contains(info.Settings, debug.BuildSetting{Key: "-race", Value: "true"})
}

// bare reports whether Mount gives the bare origin.
func bare() bool { return os.Getenv("NODE_BARE") != "" }

var built string

// programs builds stagefs and the test programs once, and returns their folder.
var programs = sync.OnceValues(func() (dir string, err error) {
	if dir := os.Getenv("NODE_BIN"); dir != "" {
		return filepath.Abs(dir)
	}
	if built, err = sharedFolder("stagefs-bin-"); err != nil {
		return "", err
	}
	if err := build(false, "stagefs/test/slowstore", "stagefs/test/workload", "stagefs/test/load/loadgen"); err != nil || bare() {
		return built, err
	}
	return built, build(racing(), "stagefs/cmd/stagefs")
})

func build(race bool, packages ...string) error {
	args := []string{"build", "-buildvcs=false", "-ldflags=-s -w", "-o", built + "/"}
	cgo := "CGO_ENABLED=0"
	if race {
		args, cgo = append(args, "-race"), "CGO_ENABLED=1"
	}
	command := exec.Command("go", append(args, packages...)...)
	command.Env = append(os.Environ(), cgo)
	if output, err := command.CombinedOutput(); err != nil {
		return fmt.Errorf("build %v: %w\n%s", packages, err, output)
	}
	return nil
}

func removePrograms() {
	if built != "" {
		_ = os.RemoveAll(built)
	}
}

// sharedFolder makes a folder that every user can enter. /tmp is often a tmpfs, where no cache belongs.
func sharedFolder(prefix string) (string, error) {
	dir, err := os.MkdirTemp("/var/tmp", prefix)
	if err != nil {
		return "", err
	}
	return dir, os.Chmod(dir, 0o755)
}
