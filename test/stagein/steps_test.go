package stagein

import (
	"fmt"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"stagefs/test/node"
)

// inStep makes the programs that the test starts from now on tasks of one step, as srun would.
func (s site) inStep() {
	s.setenv("SLURM_JOB_ID=41", "SLURM_STEP_ID=0", "SLURM_NODEID=0", "SLURM_STEP_TASKS_PER_NODE=3")
}

func TestTheTasksOfAStepShareTreesThatOutlastTheirHost(t *testing.T) {
	for _, form := range []string{"--no-namespace=false", "--no-namespace"} {
		t.Run(form, func(t *testing.T) {
			onSite(t, func(s site) {
				s.putTrees()
				s.inStep()
				var tasks []*node.Job
				for range 3 {
					tasks = append(tasks, s.start(`readlink /proc/self/ns/mnt; echo ready; read _; `+readBoth, s.bothTrees(form)...))
				}
				for _, task := range tasks {
					namespace, _, _ := strings.Cut(task.Await("ready").Output.String(), "\n")
					s.says(tasks[0].Output.String(), namespace)
				}
				s.omits(tasks[0].Finish(), "stagefs:")
				for _, pid := range append(node.Running("step"), node.Running("daemon")...) {
					s.Must(unix.Kill(pid, unix.SIGKILL))
				}
				s.Eventually("the host is gone", func() bool { return len(node.Running("step")) == 0 })
				s.Stagefs("clean")
				s.says(tasks[1].Finish(), bothFiles)
				s.says(tasks[2].Finish(), bothFiles)
				s.leftNothing()
			})
		})
	}
}

func TestEachTaskHearsOfABadArchive(t *testing.T) {
	onSite(t, func(s site) {
		s.Put("a.tar", node.MiB)
		s.Settle()
		s.inStep()
		s.Together(3, func(int) error {
			result := s.Try("stagefs", s.script("echo started", s.archive("a.tar", "data"))...)
			s.is(fmt.Sprint(result.Code, result.Stdout, strings.Count(result.Stderr, "\n")), "11")
			s.says(result.Stderr, "a.tar")
			return nil
		})
		s.leftNothing()
	})
}

func TestASignalEndsASlowCopyThatHasShownItsProgress(t *testing.T) {
	for _, as := range []string{"alone", "in a step"} {
		t.Run(as, func(t *testing.T) {
			onSite(t, func(s site) {
				s.Dataset("train", 8, 3*node.MiB)
				s.Settle()
				s.Network(node.Net{"link_mbs": 2})
				if as != "alone" {
					s.inStep()
				}
				j := s.start("echo started", s.tree("train")).Await("staging in " + s.Origin + "/train: ")
				s.Must(j.Cmd.Process.Signal(unix.SIGTERM))
				if j.Cmd.Wait() == nil {
					t.Error("the job succeeded")
				}
				s.says(j.Output.String(), " of 8 files", " of 24 MiB")
				s.omits(j.Output.String(), "started")
				s.Network(node.Net{"link_mbs": 0})
				s.leftNothing()
				s.CheckLists(s.Cache + "/trees")
			})
		})
	}
}

func TestWithShareTheSourcesLeaveTheOriginAboutOnce(t *testing.T) {
	for _, form := range []string{"--no-namespace=false", "--no-namespace"} {
		t.Run(form, func(t *testing.T) {
			onSite(t, func(s site) {
				s.WithoutRaceDetector()              // A peer that misses its deadline is passed over.
				s.Network(node.Net{"keep_pages": 1}) // The nodes have one client of the origin between them.
				s.Dataset("train/large", 4, 3*node.MiB)
				s.Dataset("train/small", 64, 64*node.KiB)
				s.change("tar -C train -cf a.tar .")
				s.Settle()
				const sum = `cat */* | cksum; `
				want := s.Sh(s.Backing+"/train", sum)
				nodes := node.Sharing{Node: s.Node, ID: "job", Size: 3}
				s.fetchesAtMost(44*node.MiB, "32 MiB on 3 nodes", func() {
					s.Together(nodes.Size, func(rank int) error {
						result := s.Succeed(nodes.Task(rank, `cd "$STAGEFS_ROOT$0/train"; `+sum+`cd "$STAGEFS_ROOT$0/data"; `+sum, s.bothTrees(form)...))
						s.is(result.Stdout, want+want)
						s.says(result.Stderr, "from peers")
						s.omits(result.Stderr, "warning")
						return nil
					})
				})
				s.leftNothing()
			})
		})
	}
}
