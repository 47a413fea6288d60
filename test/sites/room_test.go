package sites

import (
	"encoding/json"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"stagefs/test/node"
)

// onSmallDisk gives the site a disk of about 55 MiB, and the datasets a and b of 20 MiB each.
func onSmallDisk(t *testing.T, body func(s site)) {
	t.Helper()
	onSite(t, func(s site) {
		s.LoopDisk(64)
		s.Dataset("a", 10, 2*node.MiB)
		s.Dataset("b", 10, 2*node.MiB)
		s.Settle()
		body(s)
	})
}

func (s site) cacheOf(uid int) string { return fmt.Sprint(s.Disk, "/stagefs-", uid) }

// job is the arguments of a user's own job, which has the origin as its working directory.
func (s site) job(uid int, script string, flags ...string) []string {
	run := []string{"run", "--quiet", "--trace-dir=none", s.Origin + ":ro", "--cache-dir=" + s.cacheOf(uid)}
	return slices.Concat(run, flags, []string{"--", "sh", "-ec", `cd "$0"; ` + script, s.Origin})
}

func (s site) asRoot(words ...string) node.Result {
	s.T().Helper()
	return s.As(0).Stagefs(append(words, "--cache-dir="+s.Disk+"/root")...)
}

func (s site) free() int64 {
	stats := s.DiskStats()
	return int64(stats.Bavail) * stats.Frsize
}

func TestAScratchTakesWhatItNeedsFromFinishedUsersCachesAsTheirOwners(t *testing.T) {
	onSmallDisk(t, func(s site) {
		s.As(node.OtherUser).Stagefs("run", "--stage-in="+s.Origin+"/a", "--cache-dir="+s.cacheOf(node.OtherUser), "--cache-size=60%", "--", "true")
		s.Stagefs(s.job(node.User, "cksum b/*", "--cache-size=60%")...)
		// An earlier release leaves no label.
		s.Sh(s.Disk, `mkdir -m 700 old; mv "$1"/* old; rmdir "$1"; mv old "$1"`, s.cacheOf(node.User))

		before := s.free()
		s.says(s.hook("prolog", "1", "--scratch=60M"), "gets no scratch")
		if freed := s.free() - before; freed > node.MiB {
			t.Errorf("%d bytes were evicted for a scratch that cannot fit", freed)
		}
		s.is(s.hook("prolog", "2", "--scratch=38M"), "")
		s.CheckLists(s.cacheOf(node.OtherUser) + "/trees")
		s.is(s.As(0).Sh(s.Disk, "find stagefs-* -user root"), "")
		s.hook("epilog", "2")
		if fetched := s.Fetched(func() { s.Stagefs(s.job(node.User, "cksum b/*", "--cache-size=60%")...) }); fetched > 16*node.MiB {
			t.Errorf("the second cache gave up %d bytes, which is more than was needed", fetched)
		}
	})
}

func TestAScratchOutranksASuspendedJobsPinsButNotItsOpenFiles(t *testing.T) {
	onSmallDisk(t, func(s site) {
		script := `stagefs prefetch --pin a b; set -- a/*; exec 3<"$1"; cksum "$1"; echo ready; read _; cksum <&3; echo read; read _`
		job := s.StartJob(s.job(node.User, script, "--cache-size=90%")...).Await("ready")
		var pids []int
		for pid := range node.Family(job.PID()) {
			pids = append(pids, pid)
		}
		resume := s.Suspend(pids...)
		s.is(s.hook("prolog", "1", "--scratch=46M"), "")
		resume()
		s.fetchesNothing("the open file", func() { job.Send("\n").Await("read\n") })
		job.Finish()
	})
}

func TestAScratchOutranksThePinsInRootsCacheButIdleDataGoesFirst(t *testing.T) {
	onSmallDisk(t, func(s site) {
		s.Stagefs(s.job(node.User, "cksum b/*")...)
		s.hook("prolog", "1", s.Origin+":ro", "--cache-size=60%")
		pinned := "/run/stagefs/1" + s.Origin + "/a"
		s.Stagefs("prefetch", "--pin", pinned)
		s.is(s.hook("prolog", "2", "--scratch=24M", "--cache-size=60%"), "")
		s.fetchesNothing("the pinned files", func() { s.Sh(pinned, "cksum *") })
		s.is(s.hook("prolog", "3", "--scratch=16M:soft", "--cache-size=60%"), "")
	})
}

func TestAUsersCacheThatHangsOrIsDamagedDoesNotCostAJobItsScratch(t *testing.T) {
	onSmallDisk(t, func(s site) {
		const damaged = 3
		s.As(damaged).Stagefs(s.job(damaged, "cksum $(ls a/* | head -1)")...)
		s.As(damaged).Sh(s.cacheOf(damaged), "rm format; mkfifo format")
		s.As(node.OtherUser).Stagefs(s.job(node.OtherUser, "cksum $(ls a/* | head -1)")...)
		s.Must(unix.Flock(int(s.Open(s.cacheOf(node.OtherUser), os.O_RDONLY).Fd()), unix.LOCK_EX)) // No daemon can start.
		s.Stagefs(s.job(node.User, "cksum a/* b/*", "--cache-size=90%")...)
		s.is(s.hook("prolog", "1", "--scratch=32M", "--time-limit=10s"), "")
	})
}

func TestUsersCachesKeepOutOfASoftScratchsRoom(t *testing.T) {
	onSmallDisk(t, func(s site) {
		s.is(s.hook("prolog", "1", "--scratch=32M:soft"), "")
		job := s.StartJob(s.job(node.User, "cksum a/* b/*; echo ready; read _", "--cache-size=90%")...).Await("ready")
		s.Eventually("the scratch's room is free", func() bool { return s.free() >= 32*node.MiB })
		job.Finish()
	})
}

func TestRootsStatusAndCleanReachUsersCachesAndSpareKeptOutputs(t *testing.T) {
	onSmallDisk(t, func(s site) {
		cache := s.cacheOf(node.User)
		s.Stagefs(s.job(node.User, "cksum a/*")...)
		killed := "mounts/" + strings.Repeat("A", 26)
		s.Sh(cache, `mkdir -p "$1/scratch/.stagefs-out"; cd "$1"; echo /results >stage-out; echo only >scratch/.stagefs-out/model; touch ballast`, killed)
		model := cache + "/" + killed + "/scratch/.stagefs-out/model"

		s.says(s.asRoot("status").Stdout, cache, "10 files", "did not finish staging out")
		var status struct {
			Users []struct{ UID, Files int } `json:"user_caches"`
		}
		s.Must(json.Unmarshal([]byte(s.asRoot("status", "--json").Stdout), &status))
		s.is(fmt.Sprint(status.Users), "[{2 10}]")
		s.omits(s.As(node.OtherUser).Stagefs("status").Stdout, cache)

		s.says(s.asRoot("clean", "--force").Stdout, "Removed 10 files", "Kept: 1 file")
		s.CheckLists(cache+"/"+killed, "scratch", "stage-out")
		s.CheckHolds(model, "only\n")
		s.As(0).Stagefs("clean", "--force", "--cache-dir="+cache)
		s.CheckLists(cache + "/mounts")
	})
}

func TestCachesOfTheDefaultSizeLeaveAQuarterOfTheDiskTogether(t *testing.T) {
	onSmallDisk(t, func(s site) {
		empty := s.free()
		for uid := 1; uid <= 4; uid++ {
			before := s.free()
			s.As(uid).Stagefs(s.job(uid, "cksum a/* b/*")...)
			if taken := before - s.free(); uid <= 2 && taken < 4*node.MiB {
				t.Errorf("cache %d got only %d bytes", uid, taken)
			}
		}
		if left := s.free(); left < empty/4 {
			t.Errorf("%d of %d bytes are left", left, empty)
		}
	})
}

func TestAJobThatGotNoScratchIsToldInItsOwnOutput(t *testing.T) {
	onSite(t, func(s site) {
		s.hook("prolog", "1", "--scratch=900T", "--cache-dir="+s.Disk+"/root\nexport EVIL=1")
		printed := s.Stagefs("env", "--job=1", "--task-prolog").Stdout
		s.says(printed, "print stagefs: warning: ", "gets no scratch")
		s.omits(printed, "\nexport EVIL")
		forShell := s.Stagefs("env", "--job=1")
		s.says(forShell.Stderr, "gets no scratch")
		s.omits(forShell.Stdout, "print")
		s.setenv("SLURM_LOCALID=1")
		s.omits(s.Stagefs("env", "--job=1", "--task-prolog").Stdout, "print")

		s.is(s.hook("prolog", "1", "--scratch=4M"), "")
		s.is(s.Stagefs("env", "--job=1").Stderr, "")
	})
}
