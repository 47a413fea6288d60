package load

import (
	"bufio"
	"fmt"
	"os"
	"os/exec"

	"stagefs/test/node"
)

// Habits are what `loadgen -dirty` may do beside writing to its mapping: it locks the file, asks
// for its size, writes to it, does nothing, or has closed it and has only the mapping.
var Habits = []string{"locks", "stats", "writes", "idles", "closes"}

// StartDirty starts a command that is or leads to `loadgen -dirty`, and returns the number of its FUSE connection.
func StartDirty(n *node.Node, command *exec.Cmd) (connection uint32) {
	n.T().Helper()
	output, err := command.StdoutPipe()
	n.Must(err)
	command.Stderr = os.Stderr
	n.Must(command.Start())
	_, err = fmt.Fscanln(bufio.NewReader(output), &connection)
	n.Must(err)
	go func() { _ = command.Wait() }()
	return connection
}
