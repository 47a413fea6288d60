//go:build apps

package apps

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"stagefs/test/node"
)

func TestMain(m *testing.M) { node.Main(m) }

// step runs one function of jobs.py on a directory.
func step(n *node.Node, name, directory string) node.Result {
	n.T().Helper()
	return n.Succeed(job(n, name, directory))
}

func job(n *node.Node, name, directory string) *exec.Cmd {
	return python(n, "jobs.py", name, directory)
}

// underRun turns a command into a job that has the node's origin cached.
func underRun(n *node.Node, command *exec.Cmd) {
	run := n.Command("stagefs", "run", n.Origin, "--")
	command.Path, command.Args = run.Path, append(run.Args, command.Args...)
}

// python prepares one of this directory's scripts.
func python(n *node.Node, script string, args ...string) *exec.Cmd {
	script, err := filepath.Abs(script)
	n.Must(err)
	command := n.Command(os.Getenv("APPS_PYTHON"), append([]string{"-B", script}, args...)...)
	command.Env = append(os.Environ(), "HF_HOME="+n.UserDir("hf"), "HF_HUB_OFFLINE=1", "HF_DATASETS_DISABLE_PROGRESS_BARS=1")
	return command
}

// rest lets what was just written become old enough to be cached.
func rest(n *node.Node) {
	n.Touched()
	n.Settle()
}

func TestDatasetsLoadsShufflesAndMapsShardsLargerThanTheCache(t *testing.T) {
	for _, ttl := range []string{"--ttl=0s", "--ttl=forever"} {
		t.Run(ttl, func(t *testing.T) {
			node.RunFor(t, 8*time.Minute, func(n *node.Node) {
				step(n, "make_shards", n.Backing)
				rest(n)
				n.Network(node.Net{"rtt_us": 200})
				n.Mount("--cache-size=48M", ttl)
				step(n, "train_on_shards", n.Mnt)
				if cache := n.Status().Cache; cache.UsedBytes < 16*node.MiB || cache.UsedBytes > cache.LimitBytes {
					t.Errorf("the cache holds %d bytes under a limit of %d", cache.UsedBytes, cache.LimitBytes)
				}
				n.Unmount()
				step(n, "check_mapped", n.Backing)
			})
		})
	}
}

func TestTwoNodesBuildOneDatasetCacheUnderItsLock(t *testing.T) {
	node.RunFor(t, 8*time.Minute, func(n *node.Node) {
		step(n, "make_parquet", n.Mount("--ttl=1h").Mnt)
		nodes := []*node.Node{n, n.Neighbour().Mount("--ttl=1h")}
		n.Together(2, func(i int) error {
			command := job(nodes[i], "load_parquet", nodes[i].Mnt)
			command.Stderr = os.Stderr
			return command.Run()
		})
		if left := n.Sh(n.Backing, "find . -name '*.incomplete' -o -name '.stagefs-*'"); left != "" {
			t.Errorf("left behind:\n%s", left)
		}
	})
}

func TestArraysAndHDF5FilesAreWrittenAndReread(t *testing.T) {
	node.RunFor(t, 8*time.Minute, func(n *node.Node) {
		n.Mount("--cache-size=48M")
		step(n, "write_arrays", n.Mnt)
		step(n, "check_arrays", n.Backing)
		rest(n)
		step(n, "check_arrays", n.Mnt)
		step(n, "check_arrays", n.Mnt)
		step(n, "write_arrays", n.Mnt)
		step(n, "check_arrays", n.At("static").Mount("--read-only", "--ttl=forever").Mnt)
	})
}

func TestHDF5RefusesAFileThatAnotherNodeIsWriting(t *testing.T) {
	node.RunFor(t, 8*time.Minute, func(n *node.Node) {
		n.Mount()
		n.Must(os.Setenv("OTHER_NODE", n.Neighbour().Mount().Mnt))
		if said := step(n, "open_twice", n.Mnt).Stdout; !strings.Contains(said, "unable to lock") {
			t.Errorf("the second open gave %q", said)
		}
	})
}
