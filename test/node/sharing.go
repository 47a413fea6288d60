package node

import (
	"fmt"
	"os/exec"
	"path/filepath"
	"slices"
)

// Sharing is the nodes of one job with --share. They talk over the sandbox's loopback, and have an
// origin and a home directory in common. Each has its own cache.
type Sharing struct {
	Node *Node
	ID   string
	Size int
}

// Dir is where the nodes meet.
func (s Sharing) Dir() string { return filepath.Join(s.Node.UserDir("meetings"), "share") }

// Cache is a rank's cache directory.
func (s Sharing) Cache(rank int) string {
	return filepath.Join(s.Node.UserDir(fmt.Sprint("disk-", rank)), "cache")
}

// Task prepares `stagefs run --share` on a rank, with those further arguments. Its script runs in the
// origin.
func (s Sharing) Task(rank int, script string, args ...string) *exec.Cmd {
	run := []string{"run", "--share", "--share-interface=lo", "--share-dir", s.Dir(), "--cache-dir", s.Cache(rank), "--trace-dir=none"}
	task := s.Node.Command("stagefs", slices.Concat(run, args, []string{"--", "sh", "-ec", `cd "$0"; ` + script, s.Node.Origin})...)
	task.Env = append(task.Environ(), "STAGEFS_SHARE_ID="+s.ID, fmt.Sprint("STAGEFS_SHARE_RANK=", rank), fmt.Sprint("STAGEFS_SHARE_SIZE=", s.Size))
	return task
}
