package sites

import (
	"os"
	"path/filepath"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"stagefs/test/node"
)

// pass makes what the hooks have recorded older, as if that much time had gone by.
func (s site) pass(elapsed time.Duration) {
	roots, _ := filepath.Glob("/run/stagefs/*")
	records, _ := filepath.Glob("/run/stagefs/*/.manifest*")
	for _, path := range append(roots, records...) {
		info, err := os.Stat(path)
		s.Must(err)
		s.Must(os.Chtimes(path, time.Time{}, info.ModTime().Add(-elapsed)))
	}
}

func TestAJobThatMissedItsEpilogIsClearedOnceItsUserHasLongBeenAway(t *testing.T) {
	onSite(t, func(s site) {
		s.putShard()
		s.hook("prolog", "1", s.Origin, "--scratch=4M")
		sweepAfter := func(elapsed time.Duration) string { s.pass(elapsed); return s.hook("epilog", "99") }
		s.is(sweepAfter(48*time.Hour), "") // One look proves nothing: the job may be between two steps.

		step := s.Command("sleep", "600")
		s.Must(step.Start())
		s.is(sweepAfter(13*time.Hour), "")
		s.Must(step.Process.Kill())
		_ = step.Wait()
		s.is(sweepAfter(time.Hour)+sweepAfter(11*time.Hour), "")
		s.is(s.Sh("/run/stagefs/1"+s.Origin, "cat train/shard"), "data\n")

		s.pass(2 * time.Hour)
		s.says(s.hook("prolog", "2"), "job 1 ended without its epilog")
		s.CheckLists("/run/stagefs", "2")
		s.WaitForNoProcesses()
		s.CheckHolds(s.Backing+"/train/shard", "data\n")
	})
}

func TestASlurmJobIsClearedOnlyWhenTheControllerSaysThatItHasEnded(t *testing.T) {
	onSite(t, func(s site) {
		tools := s.UserDir("tools")
		s.setenv("PATH="+tools+":"+os.Getenv("PATH"), "SLURMD_NODENAME=n1")
		hook := func(verb, id, squeue string) {
			s.Must(os.WriteFile(tools+"/squeue", []byte("#!/bin/sh\n"+squeue), 0o755))
			s.setenv("SLURM_JOB_ID=" + id)
			s.hook(verb, id)
		}
		for _, id := range []string{"1", "2", "3"} {
			hook("prolog", id, "") // They are too young to be asked about.
		}
		s.pass(2 * time.Minute)
		hook("epilog", "9", "exit 1")
		s.CheckLists("/run/stagefs", "1", "2", "3")
		s.Eventually("the ended jobs are cleared", func() bool { // A slow squeue counts as no answer.
			hook("epilog", "9", "echo 1 SUSPENDED; echo 2 NODE_FAIL")
			return !s.Exists("/run/stagefs/3")
		})
		s.CheckLists("/run/stagefs", "1")
	})
}

func TestTheOpenPBSHookServesJobsAndClearsThoseThatTheMoMForgot(t *testing.T) {
	onSite(t, func(s site) {
		s.Need("python3")
		s.putShard()
		s.Must(os.WriteFile(s.Root+"/hook.py", s.Read("../../packaging/hooks/pbs/hook.py"), 0o644))
		s.Must(os.WriteFile(s.Root+"/mom.py", s.Read("testdata/mom.py"), 0o644))
		event := func(kind, user string, ids ...string) string {
			return s.As(0).Exec("python3", append([]string{"mom.py", "hook.py", kind, user}, ids...)...).Stdout
		}
		s.Must(unix.Mount(os.Getenv("NODE_BIN"), "/usr/local/bin", "", unix.MS_BIND, ""))
		s.OwnEtc()
		s.Must(os.WriteFile("/etc/stagefs.toml", []byte("origins = ['"+s.Origin+"']\nscratch = '4M'\ncache-dir = '"+s.Cache+"'\n"), 0o644))
		for _, id := range []string{"1.head", "2[3].head", "4.head"} {
			s.is(event("EXECJOB_BEGIN", "bin", id), "accepted\n")
			s.is(s.Sh("/", `eval "$(stagefs env --job "$2")"; cp "$STAGEFS_ROOT$1/train/shard" "$TMPDIR"; cat "$STAGEFS_ROOT/.scratch/shard"`, s.Origin, id), "data\n")
		}
		s.says(event("EXECJOB_BEGIN", "no $(such) user", "5.head"), "look up the user", "accepted")
		s.is(event("EXECJOB_ABORT", "bin", "5.head")+event("EXECJOB_END", "bin", "1.head"), "accepted\naccepted\n")
		event("EXECHOST_PERIODIC", "bin")
		s.CheckLists("/run/stagefs", "2[3].head", "4.head")
		s.pass(time.Hour)
		event("EXECHOST_PERIODIC", "bin", "4.head")
		s.CheckLists("/run/stagefs", "4.head")
		event("EXECJOB_END", "bin", "4.head")
		s.WaitForNoProcesses()
		if node.Mounted("/run/stagefs/4.head" + s.Origin) {
			t.Error("a mount is left")
		}
		s.says(event("EXECJOB_BEGIN", "bin"), "AttributeError", "accepted")
	})
}
