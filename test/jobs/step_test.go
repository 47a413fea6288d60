package jobs

import (
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"stagefs/test/node"
)

// inStep makes the programs that the test starts from now on tasks of that step, as srun would.
func inStep(n *node.Node, step int) {
	for name, value := range map[string]int{"SLURM_JOB_ID": 41, "SLURM_STEP_ID": step, "SLURM_NODEID": 0, "SLURM_STEP_TASKS_PER_NODE": 4} {
		n.Must(os.Setenv(name, strconv.Itoa(value)))
	}
}

// introduce prints a task's mount and its user namespace, and pauses in the origin.
const introduce = `cd "$STAGEFS_ROOT$1"; echo "mount $(stat -c %d .) $(readlink /proc/self/ns/user) ready"; read _; `

// stepTask is a job that introduces itself.
type stepTask struct {
	*node.Job
	n *node.Node
}

// startTask starts a task that introduces itself, and then waits for a line.
func startTask(n *node.Node, text string, words ...string) stepTask {
	return stepTask{n.StartJob(script(n, introduce+text, words...)...), n}
}

// place returns what a task has said of itself.
func (j stepTask) place() (device, userNamespace string) {
	_, line, _ := strings.Cut(j.Await(" ready\n").Output.String(), "mount ")
	words := strings.Fields(line)
	return words[0], words[1]
}

func (j stepTask) device() string {
	device, _ := j.place()
	return device
}

func (j stepTask) finishes(status int) string {
	j.n.T().Helper()
	equal(j.n, "the exit status", j.Send("\n").Wait(), status)
	return j.Output.String()
}

func TestTasksThatStartTogetherHaveOneMountAndTheirOwnScratchAndStatus(t *testing.T) {
	inBothForms(t, func(n *node.Node, form string) {
		inStep(n, 0)
		var tasks []stepTask
		for rank := range 4 {
			text := fmt.Sprintf(`test ! -e "$TMPDIR/t"; touch "$TMPDIR/t" "$STAGEFS_OUT/%d"; echo marked; read _; exit %[1]d`, rank)
			scratch := []string{"--scratch=4M", "--scratch=4M:soft"}[rank%2]
			tasks = append(tasks, startTask(n, text, n.Origin, form, scratch, "--stage-out", n.Origin+"/out"))
		}
		for _, task := range tasks {
			equal(n, "the mount", task.device(), tasks[0].device())
			task.Send("\n").Await("marked")
		}
		var said string
		for rank, task := range tasks {
			said += task.finishes(rank)
		}
		equal(n, "summaries of the origin", strings.Count(said, "stagefs: "+n.Origin+": "), 1)
		equal(n, "summaries of a scratch", strings.Count(said, "scratch: peak"), 4)
		equal(n, "warnings", strings.Count(said, "warning"), 0)
		n.CheckLists(n.Backing+"/out", "0", "1", "2", "3")
		equal(n, "processes that outlast the last task", fmt.Sprint(node.Running("server"), node.Running("step")), "[] []")
		leftNothing(n)
	})
}

func TestTasksMeetAtAPipeInTheOrigin(t *testing.T) {
	inBothForms(t, func(n *node.Node, form string) {
		inStep(n, 0)
		n.Must(unix.Mkfifo(n.BackingPath("pipe"), 0o666))
		n.Must(os.Chmod(n.BackingPath("pipe"), 0o666))
		reader := startTask(n, "cat pipe", n.Origin, form).Send("\n")
		startTask(n, "echo through >pipe", n.Origin, form).finishes(0)
		equal(n, "the reader's status", reader.Await("through").Wait(), 0)
	})
}

func TestTheMountOutlastsTheFirstTaskHoweverThatEnds(t *testing.T) {
	for name, end := range map[string]func(n *node.Node, first stepTask){
		"it fails":         func(_ *node.Node, first stepTask) { first.finishes(3) },
		"run is killed":    func(n *node.Node, first stepTask) { n.Must(first.Cmd.Process.Kill()); first.Wait() },
		"all of it killed": func(n *node.Node, first stepTask) { n.KillAll(node.Family(first.PID())); first.Wait() },
	} {
		t.Run(name, func(t *testing.T) {
			inBothForms(t, func(n *node.Node, form string) {
				inStep(n, 0)
				want := sum(n.Put("shard", node.MiB))
				first := startTask(n, "exit 3", n.Origin, form)
				device := first.device()
				second := startTask(n, `sha256sum <shard; echo "still $(stat -c %d "$STAGEFS_ROOT$1")"`, n.Origin, form)
				equal(n, "the mount", second.device(), device)
				end(n, first)
				n.KillAll(map[int]string{process(n, "stagefs server"): "server"})
				mentions(n, second.finishes(0), want, "still "+device, "1 file opened")
				leftNothing(n)
			})
		})
	}
}

func TestTheCommandOfAKilledLastTaskCanStillSave(t *testing.T) {
	onNode(t, func(n *node.Node) {
		inStep(n, 0)
		task := startTask(n, `trap 'trap "" TERM; sleep 0.5; echo saved >last; exit' TERM; echo trapped; sleep 600 & wait`, n.Origin)
		task.Send("\n").Await("trapped")
		n.Must(task.Cmd.Process.Kill())
		task.Wait()
		leftNothing(n)
		n.CheckHolds(n.BackingPath("last"), "saved\n")
	})
}

func TestTasksGoOnReadingIfTheirHostIsKilled(t *testing.T) {
	onNode(t, func(n *node.Node) {
		inStep(n, 0)
		want := sum(n.Put("shard", node.MiB))
		task := startTask(n, "sha256sum <shard", n.Origin+":ro")
		task.place()
		n.KillAll(map[int]string{process(n, "stagefs step"): "host"})
		mentions(n, task.finishes(0), want, "warning")
		n.WaitForNoProcesses()
	})
}

func TestOtherStepsUsersAndSettingsStayApart(t *testing.T) {
	onNode(t, func(n *node.Node) {
		inStep(n, 0)
		first := startTask(n, "", n.Origin)
		otherSettings := []stepTask{startTask(n, "", n.Origin+":ro"), startTask(n, "", n.Origin+":ro", "--ttl=0")}
		inStep(n, 1)
		strangers := []stepTask{startTask(n, "", n.Origin)}
		if node.RealRoot() {
			inStep(n, 0)
			other := n.As(node.OtherUser)
			strangers = append(strangers, startTask(other, "", n.Origin, "--cache-dir", other.UserDir("theirs")+"/cache"))
		}
		device, userNamespace := first.place()
		devices := map[string]bool{device: true}
		for _, task := range slices.Concat(otherSettings, strangers) {
			device, theirs := task.place()
			devices[device] = true
			// MPI needs one user namespace for the step, whatever each task mounts.
			equal(n, "it has the first task's user namespace", theirs == userNamespace, slices.Contains(otherSettings, task))
		}
		equal(n, "mounts", len(devices), 1+len(otherSettings)+len(strangers))
		for _, task := range slices.Concat([]stepTask{first}, otherSettings, strangers) {
			task.finishes(0)
		}
		leftNothing(n)
	})
}

func TestRootsTasksJoinToo(t *testing.T) {
	node.Run(t, func(n *node.Node) {
		inStep(n, 0)
		first, second := startTask(n, "", n.Origin), startTask(n, "", n.Origin, "--scratch=4M")
		equal(n, "the mount", second.device(), first.device())
		second.finishes(0)
		first.finishes(0)
		n.WaitForNoProcesses()
	})
}

func TestAJoinedTaskKeepsItsCallersSurroundings(t *testing.T) {
	onNode(t, func(n *node.Node) {
		inStep(n, 0)
		first := startTask(n, "", n.Origin)
		first.place()
		const show = `pwd -P; /bin/pwd; ulimit -Sn; umask; grep -E '^(Cap(Inh|Prm|Eff|Amb)|SigBlk|Cpus_allowed):' /proc/self/status; cat <&7; env | grep -c -E 'GOMAXPROCS|OMPI|UCX' || true`
		for _, dir := range []string{n.Origin, n.UserDir("elsewhere")} {
			const call = `ulimit -Sn 300; umask 027; show=$1; shift; echo passed | taskset 1 "$@" sh -c "$show" 7<&0`
			equal(n, "what the command sees", n.Sh(dir, call, show, "stagefs", "run", n.Origin, "--"), n.Sh(dir, call, show))
		}
		equal(n, "the working directory's mount", n.Sh(n.Origin, `stagefs run "$1" -- stat -c %d .`, n.Origin), first.device()+"\n")
		first.finishes(0)
	})
}

func TestTheServerRunsOnTheCoresOfAllTasks(t *testing.T) {
	onNode(t, func(n *node.Node) {
		var cores unix.CPUSet
		n.Must(unix.SchedGetaffinity(0, &cores))
		if !cores.IsSet(0) || !cores.IsSet(1) {
			t.Skip("it needs the cores 0 and 1")
		}
		inStep(n, 0)
		masks := n.Sh("/", `for mask in 1 2; do
				taskset $mask stagefs run "$1" --quiet -- sh -ec 'echo >/tmp/up$0; until test -e /tmp/go; do sleep 0.05; done' $mask &
				until test -e /tmp/up$mask; do sleep 0.05; done
			done
			server=$(stagefs status --json | sed -n 's/.*"server_pid": \([0-9]*\).*/\1/p')
			cat /proc/$server/task/*/status | grep Cpus_allowed_list | sort -u
			touch /tmp/go; wait`, n.Origin)
		equal(n, "the server's cores", masks, "Cpus_allowed_list:\t0-1\n")
	})
}

func TestATasksSecondRunSeesWhatItWroteInBetween(t *testing.T) {
	onNode(t, func(n *node.Node) {
		inStep(n, 0)
		n.PutBytes("input", []byte("old\n"))
		n.PutBytes("dir/file", []byte("first\n"))
		n.Settle()
		slow := startTask(n, "", n.Origin+":static")
		slow.place()
		mentions(n, startTask(n, "cat input dir/file; ls . dir; test ! -e more", n.Origin+":static").finishes(0), "old")
		n.PutBytes("input", []byte("newer\n"))
		n.PutBytes("more", []byte("added\n"))
		n.Must(os.Rename(n.BackingPath("dir"), n.BackingPath("former")))
		n.PutBytes("dir/file", []byte("second\n"))
		again := startTask(n, "cat input more dir/file", n.Origin+":static")
		equal(n, "the mount", again.device(), slow.device())
		mentions(n, again.finishes(0), "newer\nadded\nsecond\n")
		slow.finishes(0)
	})
}

func TestAnothersSecondRunLeavesATaskItsWorkingDirectoryAndItsInnerMounts(t *testing.T) {
	onNode(t, func(n *node.Node) {
		inStep(n, 0)
		n.PutBytes("a/b/image", []byte("image\n"))
		n.Sh(n.Origin, "mkdir -p out/logs")
		words := []string{n.Origin + ":static", n.Origin + "/out", n.Origin + "/a/b/image:ro"}
		const look = `/bin/pwd; grep -c fuse.stagefs /proc/self/mounts; echo x >"$1/out/logs/x"; `
		slow := startTask(n, "cd a/b; ("+look+") >/tmp/before; echo looked; read _; ("+look+") >/tmp/after", words...)
		slow.Send("\n").Await("looked")
		for range 2 {
			startTask(n, "", words...).finishes(0)
		}
		slow.finishes(0)
		n.CheckHolds("/tmp/after", string(n.Read("/tmp/before")))
	})
}

func TestTasksThatComeAsTheMountEndsAllRunCached(t *testing.T) {
	inBothForms(t, func(n *node.Node, form string) {
		inStep(n, 0)
		n.Together(3, func(int) error {
			for range 6 {
				result := n.Try("stagefs", script(n, `stat -f -c %T "$STAGEFS_ROOT$1"; grep -c fuse.stagefs /proc/self/mountinfo`, n.Origin, form, "--quiet")...)
				if result.Code != 0 || result.Stderr != "" {
					return fmt.Errorf("a task gave %+v", result)
				}
			}
			return nil
		})
		leftNothing(n)
	})
}

func TestTheMountOfNestedRunsOutlastsTheTaskThatMadeIt(t *testing.T) {
	onNode(t, func(n *node.Node) {
		inStep(n, 0)
		want := sum(n.Put("inner/shard", node.MiB))
		nested := func(text string) stepTask {
			outer := []string{"run", n.Origin + "/outer", "--", "stagefs", "run", n.Origin + "/inner", "--"}
			return stepTask{n.StartJob(append(outer, "sh", "-ec", introduce+text, "sh", n.Origin+"/inner")...), n}
		}
		n.PutBytes("outer/file", nil)
		first := nested("")
		first.place()
		second := nested("sha256sum <shard")
		equal(n, "the inner mount", second.device(), first.device())
		said := first.finishes(0) + second.finishes(0)
		mentions(n, said, want)
		equal(n, "warnings", strings.Count(said, "warning"), 0)
		leftNothing(n)
	})
}

func TestATaskThatFailsInASaveKeepsTheOldFileThoughTheLastSucceeds(t *testing.T) {
	onNode(t, func(n *node.Node) {
		inStep(n, 0)
		n.Sh(n.Origin, "echo whole >model.pt")
		last := startTask(n, "", n.Origin)
		last.place()
		mentions(n, startTask(n, "echo cut >model.pt; exit 2", n.Origin).finishes(2), "model.pt may be incomplete")
		equal(n, "repeats of the advice", strings.Count(last.finishes(0), "may be incomplete"), 0)
		n.CheckHolds(n.BackingPath(".model.pt.previous"), "whole\n")
	})
}

func TestATaskThatLosesDataFailsAtItsOwnEnd(t *testing.T) {
	onNode(t, func(n *node.Node) {
		inStep(n, 0)
		last := startTask(n, "echo again >results.csv", n.Origin)
		last.place()
		n.Network(node.Net{"write_errno": int(unix.EDQUOT), "late": 1})
		mentions(n, startTask(n, "echo lost >results.csv || :", n.Origin).finishes(1), "results.csv", "counts as failed")
		n.Network(node.Net{"write_errno": 0, "late": 0})
		last.finishes(0) // It has saved the file again.
	})
}

func TestATaskRunsOnItsOwnMountIfTheHostIsStopped(t *testing.T) {
	onNode(t, func(n *node.Node) {
		inStep(n, 0)
		want := sum(n.Put("shard", node.MiB))
		first := startTask(n, "", n.Origin)
		first.place()
		resume := n.Suspend(process(n, "stagefs step"))
		result := n.Stagefs(script(n, `sha256sum <"$1/shard"`, n.Origin)...)
		mentions(n, result.Stdout+result.Stderr, want, "cannot join", "1 file opened")
		resume()
		first.finishes(0)
		leftNothing(n)
	})
}

func TestEveryTaskSavesAfterEveryProcessOfTheStepGetsSIGTERM(t *testing.T) {
	inBothForms(t, func(n *node.Node, form string) {
		inStep(n, 0)
		var tasks []*node.Job
		for rank := range 2 {
			text := fmt.Sprintf(`trap 'echo saved >"$TMPDIR/t"; cp "$TMPDIR/t" %d.pt; exit 3' TERM; echo trapped; while :; do sleep 0.1 || :; done`, rank)
			tasks = append(tasks, startTask(n, text, n.Origin, form, "--scratch=4M").Send("\n").Await("trapped"))
		}
		for pid := range node.Processes() {
			_ = unix.Kill(pid, unix.SIGTERM)
		}
		for rank, task := range tasks {
			equal(n, "the exit status", task.Wait(), 3)
			n.CheckHolds(n.BackingPath(fmt.Sprint(rank, ".pt")), "saved\n")
		}
		leftNothing(n)
	})
}

func TestTasksShareAMountWhereNamespacesAreRefusedAndOneOfThemWarns(t *testing.T) {
	onNode(t, func(n *node.Node) {
		inStep(n, 0)
		const task = `stagefs run "$1" --quiet -- sh -ec 'stat -c "mount %d" "$STAGEFS_ROOT$0"; echo >/tmp/$1; until test -e /tmp/$2; do sleep 0.05; done' "$1"`
		result := n.Succeed(n.As(0).Child("restrict", "namespaces", "sh", "-ec", task+" a b & "+task+" b a; wait", "sh", n.Origin))
		lines := strings.Split(result.Stdout, "\n")
		equal(n, "the second task's mount", lines[1], lines[0])
		equal(n, "warnings", strings.Count(result.Stderr, "cannot mount in place"), 1)
		leftNothing(n)
	})
}

func TestTasksWithOnlyAScratchHaveOneServerAndAreRefusedOneByOne(t *testing.T) {
	onNode(t, func(n *node.Node) {
		inStep(n, 0)
		const text = `echo mine >"$TMPDIR/t"; cat "$TMPDIR/t"`
		first, second := startTask(n, text, "--scratch=4M"), startTask(n, text, "--scratch=8M")
		first.place()
		second.place()
		equal(n, "servers", len(node.Running("server")), 1)
		refused := n.Try("stagefs", script(n, "echo started", "--scratch=1000T")...)
		equal(n, "the refused task's status and output", fmt.Sprint(refused.Code, refused.Stdout), "1")
		mentions(n, refused.Stderr, "scratch")
		mentions(n, first.finishes(0), "mine", "of 4.0 MiB")
		mentions(n, second.finishes(0), "mine", "of 8.0 MiB")
		leftNothing(n)
	})
}

func TestTasksBorrowThePrologsMountInOneNamespace(t *testing.T) {
	onNode(t, func(n *node.Node) {
		hook(n, "prolog", "41", node.User, n.Origin, "--scratch=4M")
		inStep(n, 0)
		first, second := startTask(n, `echo "$TMPDIR"`), startTask(n, `echo "$TMPDIR"`)
		equal(n, "the second task's place", fmt.Sprint(second.place()), fmt.Sprint(first.place()))
		equal(n, "the mount", first.device()+"\n", n.Exec("stat", "-c", "%d", staged(n, "41")).Stdout)
		mentions(n, first.finishes(0), "/run/stagefs/41/.scratch")
		mentions(n, second.finishes(0), "/run/stagefs/41/.scratch", "the cluster made")
		hook(n, "epilog", "41", node.User)
		leftNothing(n)
	})
}

func TestAPrefetchOutlastsTheTaskThatAskedAndWarnsThatTask(t *testing.T) {
	onNode(t, func(n *node.Node) {
		inStep(n, 0)
		n.Put("shard", 4*node.MiB)
		n.Settle()
		last := startTask(n, `until stagefs status --json shard | grep -q '"cached_bytes": 4194304'; do sleep 0.1; done`, n.Origin+":ro")
		last.place()
		asker := startTask(n, "", n.Origin+":ro", "--prefetch", n.Origin+"/missing", "--prefetch", n.Origin+"/shard")
		asker.Await("warning: --prefetch")
		asker.finishes(0)
		equal(n, "warnings in the other task", strings.Count(last.finishes(0), "warning"), 0)
	})
}
