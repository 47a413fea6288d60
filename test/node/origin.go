package node

import (
	"encoding/json"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"
)

// Net is a change to the origin's behaviour, such as Net{"rtt_us": 1000, "errno": int(unix.ENOTCONN)}.
// The settings are listed in test/slowstore/network.go.
type Net map[string]int

func (settings Net) words() (words []string) {
	for key, value := range settings {
		words = append(words, fmt.Sprint(key, "=", value))
	}
	return words
}

type slowstore struct {
	process *exec.Cmd
	point   string
}

func (n *Node) socket() string { return filepath.Join(n.Root, "slowstore.sock") }

// StartOrigin mounts the origin, in place of one that is running. Its counters start at zero.
func (n *Node) StartOrigin(settings Net) {
	n.t.Helper()
	n.StopOrigin()
	process := exec.Command("slowstore", append([]string{n.Backing, n.Origin, n.socket()}, settings.words()...)...)
	process.Stderr = os.Stderr
	n.Must(process.Start())
	*n.origin = slowstore{process, n.Origin}
	n.Eventually("the origin starts", func() bool {
		_, err := n.tryNetwork(nil)
		return err == nil
	})
}

// StopOrigin kills the origin's server and detaches its mount. Descriptors on it get ENOTCONN.
func (n *Node) StopOrigin() {
	n.t.Helper()
	if n.origin.process == nil {
		return
	}
	n.Must(n.origin.process.Process.Kill())
	_ = n.origin.process.Wait() // It was killed.
	n.Must(unix.Unmount(n.origin.point, unix.MNT_DETACH))
	n.Must(os.Remove(n.socket()))
	n.origin.process = nil
}

// Network changes the origin's behaviour and returns its counters: "calls", one for each
// operation ("lookup", "open", "read", ...), "read_bytes" and "write_bytes".
func (n *Node) Network(settings Net) map[string]int64 {
	n.t.Helper()
	counters, err := n.tryNetwork(settings)
	n.Must(err)
	return counters
}

// tryNetwork is Network for an origin that may not be listening yet.
func (n *Node) tryNetwork(settings Net) (counters map[string]int64, err error) {
	conn, err := net.Dial("unix", n.socket())
	if err != nil {
		return nil, err
	}
	defer conn.Close()
	if _, err := fmt.Fprintln(conn, strings.Join(settings.words(), " ")); err != nil {
		return nil, err
	}
	if err := json.NewDecoder(conn).Decode(&counters); err != nil {
		return nil, fmt.Errorf("the origin did not take %v: %w", settings, err)
	}
	return counters, nil
}

// Cost is how far one of the origin's counters moves while work runs.
func (n *Node) Cost(counter string, work func()) int64 {
	n.t.Helper()
	before := n.Network(nil)[counter]
	work()
	return n.Network(nil)[counter] - before
}

// Fetched is how many bytes are read from the origin while work runs.
func (n *Node) Fetched(work func()) int64 {
	n.t.Helper()
	return n.Cost("read_bytes", work)
}
