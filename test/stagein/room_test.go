package stagein

import (
	"testing"

	"stagefs/test/node"
)

// isLocal fails if the working directory is on FUSE.
const isLocal = `stat -fc %T . | grep -qv fuse`

func (s site) diskHoldsAtMost(mebibytes int64) {
	s.T().Helper()
	if used := s.DiskUsed(); used > mebibytes*node.MiB {
		s.T().Errorf("%d MiB of the disk are used, over %d", used/node.MiB, mebibytes)
	}
}

func TestTreesAndCachedFilesGiveWayToEachOtherAndATreeInUseDoesNot(t *testing.T) {
	onSite(t, func(s site) {
		const limit = "--cache-size=50MiB"
		s.WithoutRaceDetector()
		for _, name := range []string{"a", "b", "c"} {
			s.Dataset(name, 5, 4*node.MiB)
		}
		s.LoopDisk(128)
		s.Settle()
		running := s.start(`echo ready; read _; cat "$1"/a/* | wc -c`, s.tree("a"), limit).Await("ready")
		readThroughCache := func() { s.run(`cat "$1"/c/* > /dev/null`, s.Origin+":ro", limit) }
		readThroughCache()
		s.run(`cd "$1"/b; `+isLocal, s.tree("b"), limit)
		s.diskHoldsAtMost(50)
		readThroughCache()
		s.fetchesAtMost(0, "a job after the idle tree has gone", readThroughCache)
		s.diskHoldsAtMost(50)
		s.Stagefs("clean")
		s.says(running.Finish(), "20971520")
	})
}

func TestAnIdleTreeGivesItsRoomToAScratch(t *testing.T) {
	onSite(t, func(s site) {
		s.WithoutRaceDetector()
		s.Dataset("data", 10, 4*node.MiB)
		s.LoopDisk(64)
		flags := []string{"--cache-size=100%", "--min-free=0"}
		s.showsTruth(flags...)
		s.run(`head -c 38M /dev/zero > "$TMPDIR"/f`, append(flags, "--scratch=40M")...)
		s.CheckLists(s.Cache + "/trees")
	})
}

func TestATreeThatFillsMostOfTheCacheCanChangeInPartOrWhole(t *testing.T) {
	onSite(t, func(s site) {
		const limit = "--cache-size=32MiB"
		s.WithoutRaceDetector()
		s.LoopDisk(64)
		names := s.Dataset("data", 7, 4*node.MiB)
		s.showsTruth(limit)
		s.Put(names[0], 4*node.MiB)
		s.fetchesAtMost(4*node.MiB, "one change", func() { s.showsTruth(limit) })
		s.Dataset("data", 7, 4*node.MiB)
		s.showsTruth(limit)
		s.diskHoldsAtMost(32)
	})
}

func TestAnArchiveThatJustFitsIsUnpackedAndOneThatDoesNotLeavesNothing(t *testing.T) {
	onSite(t, func(s site) {
		s.WithoutRaceDetector()
		s.LoopDisk(64)
		s.Dataset("files", 120, 256*node.KiB)
		s.Sh(s.Backing, "tar -czf data.tgz -C files .")
		s.refuses([]string{s.archive("data.tgz", "data"), "--cache-size=20MiB"}, "data.tgz", "does not fit", "--cache-size")
		s.CheckLists(s.Cache + "/trees")
		s.run(`test "$(ls "$1"/data | wc -l)" = 120`, s.archive("data.tgz", "data"), "--cache-size=31MiB")
		s.diskHoldsAtMost(31)
	})
}

func TestATreeTakesNoMoreInodesThanTheDiskCanSpare(t *testing.T) {
	onSite(t, func(s site) {
		s.LoopDiskInodes(64, 512)
		s.Dataset("data", 300, 10)
		s.Dataset("other", 300, 10)
		s.Settle()
		running := s.start("echo ready; read _", s.tree("other")).Await("ready")
		result := s.run(`test "$(cat "$1"/data/* | wc -c)" = 3000`, s.tree("data"))
		s.says(result.Stderr, "does not fit", "inodes")
		running.Finish()
		s.showsTruth()
	})
}

func TestATreeIsMadeUnderLowLimitsOnThreadsAndDescriptors(t *testing.T) {
	onSite(t, func(s site) {
		s.Need("prlimit")
		// The limit on threads counts all of a user's, and no other test acts as this one.
		const uid = 54321
		alone := site{s.As(uid)}
		s.Dataset("data", 300, 4*node.KiB)
		s.Network(node.Net{"rtt_us": 5000})
		job := alone.script(`cd "$1"/data; cat * | wc -c; `+isLocal, s.tree("data"), "--cache-dir=/tmp/cache", "--cache-size=16M")
		s.is(alone.Exec("prlimit", append([]string{"--nproc=80", "--nofile=64", "stagefs"}, job...)...).Stdout, "1228800\n")
	})
}
