// Command withprograms builds the programs that mount tests use, and runs a command with NODE_BIN
// set to them. Each test package would otherwise link its own. With -race, stagefs gets it too.
//
//	withprograms COMMAND [ARG...]
package main

import (
	"log"
	"os"
	"os/exec"

	"stagefs/test/node"
)

func main() {
	log.SetFlags(0)
	if len(os.Args) < 2 {
		log.Fatal("usage: withprograms COMMAND [ARG...]")
	}
	err := node.WithPrograms(func(dir string) error {
		command := exec.Command(os.Args[1], os.Args[2:]...)
		command.Env = append(os.Environ(), "NODE_BIN="+dir)
		command.Stdout = os.Stdout
		command.Stderr = os.Stderr
		return command.Run()
	})
	if err != nil {
		log.Fatalf("withprograms: %v", err)
	}
}
