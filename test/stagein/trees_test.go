package stagein

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"stagefs/test/node"
)

// describeTree prints the names, kinds, modes, times, links and bytes below the working directory.
const describeTree = `find . -printf '%p %y %m %T@ %l\n' | sort; find . -type f -exec sha1sum {} + | sort`

// showsTruth runs a job on the directory "data", and checks that it gets a local copy of what is there now.
func (s site) showsTruth(flags ...string) node.Result {
	s.T().Helper()
	result := s.run(`cd "$1"/data; `+isLocal+"; "+describeTree, append(flags, s.tree("data"))...)
	s.is(result.Stdout, s.Sh(s.BackingPath("data"), describeTree))
	return result
}

// generations lists the directories of the cache's trees.
func (s site) generations() []string {
	all, err := filepath.Glob(s.Cache + "/trees/*")
	s.Must(err)
	return all
}

// beginSlowCopy starts a job whose copy of "data" is under way until the origin is made fast again.
func (s site) beginSlowCopy(script string, flags ...string) *node.Job {
	s.Network(node.Net{"link_mbs": 2})
	before := s.Network(nil)["read_bytes"]
	j := s.start(script, append(flags, s.tree("data"))...)
	s.Eventually("the copy is under way", func() bool { return s.Network(nil)["read_bytes"] > before })
	return j
}

func TestADirectoryKeepsItsModesTimesLinksAndHoles(t *testing.T) {
	onSite(t, func(s site) {
		s.change(`mkdir -p data/empty data/closed data/shared; cd data
			head -c 3500000 /dev/urandom > closed/large; : > nothing; echo x > "$(printf 'a b\n\377')"
			echo '#!/bin/sh' > tool; chmod 750 tool; chmod 2775 shared
			ln closed/large second; ln -s closed/large near; ln -s /nowhere far; mkfifo pipe
			echo start > holes; truncate -s 40M holes; echo end >> holes
			touch -d 1960-01-01 nothing; chmod 555 closed`)
		s.fetchesAtMost(8*node.MiB, "the first job", func() { s.showsTruth() })
		s.run(`cd "$1"/data; test second -ef closed/large; test "$(stat -c %b holes)" -lt 100`, s.tree("data"))
		s.Stagefs("clean")
		s.CheckLists(s.Cache + "/trees")
	})
}

func TestAChangedTreeFetchesOnlyItsChangesAndARunningJobKeepsItsOwn(t *testing.T) {
	onSite(t, func(s site) {
		s.StartOrigin(node.Net{"attr_ms": 60_000})
		s.change(`mkdir -p data/a data/gone; cd data; for f in a/1 a/2 a/3 gone/4; do head -c 2M /dev/urandom > $f; done
			echo old > edited; echo old > becomes; ln -s a/1 link`)
		running := s.start(`cd "$1"/data; echo ready; read _; cat edited becomes; ls gone`, s.tree("data"), "--quiet").Await("ready")
		s.change(`cd data; cp -p edited /tmp/time; echo new 1<> edited; touch -r /tmp/time edited
			rm -r gone becomes; mkdir becomes; echo > a/added; ln -sfn a/2 link`)
		s.fetchesAtMost(node.MiB, "the next job", func() { s.showsTruth() })
		s.is(running.Finish(), "ready\nold\nold\n4\n")
		s.fetchesAtMost(0, "the third job", func() { s.showsTruth() })
	})
}

func TestWhatACleanerHasDoneToATreeIsMadeGood(t *testing.T) {
	onSite(t, func(s site) {
		s.Dataset("data/a", 3, 64*node.KiB)
		s.Sh(s.Backing, "tar -cf data.tar -C data .")
		truth := s.Sh(s.BackingPath("data"), "cat a/* | sha1sum; ls -R")
		for _, flag := range []string{s.tree("data"), s.archive("data.tar", "data")} {
			for _, harm := range []string{
				"true", "rm $(find files -type f | head -1)", "truncate -s 1 $(find files -type f | head -1)", "rm -r files/a",
				"touch files/a/extra", "rm -r files", "rm note", "rm manifest", "truncate -s 9 manifest", "rm -r $PWD",
			} {
				for _, generation := range s.generations() {
					s.Sh(generation, harm)
				}
				s.is(s.run(`cd "$1"/data; cat a/* | sha1sum; ls -R; `+isLocal, flag).Stdout, truth)
				s.WaitForNoProcesses()
			}
			s.Stagefs("clean")
		}
	})
}

func TestATreeSurvivesAPowerCutOnlyIfItWasFinished(t *testing.T) {
	onSite(t, func(s site) {
		s.Dataset("data", 4, 3*node.MiB)
		s.LoopDisk(128)
		s.showsTruth()
		s.CutDiskPower()
		s.RestoreDiskPower()
		s.showsTruth()

		s.Dataset("data/more", 4, 3*node.MiB)
		j := s.beginSlowCopy("true")
		s.CutDiskPower()
		s.KillAll(node.Processes())
		_ = j.Cmd.Wait()
		s.Network(node.Net{"link_mbs": 0})
		s.RestoreDiskPower()
		s.showsTruth()
	})
}

func TestJobsThatStartTogetherCopyOnce(t *testing.T) {
	onSite(t, func(s site) {
		s.Dataset("data", 8, node.MiB)
		s.Network(node.Net{"link_mbs": 8})
		s.fetchesAtMost(8*node.MiB, "four jobs", func() {
			var jobs []*node.Job
			for range 4 {
				jobs = append(jobs, s.start(`cat "$1"/data/* | wc -c`, s.tree("data")))
			}
			for _, j := range jobs {
				s.says(j.Finish(), "8388608")
			}
		})
		s.leftNothing()
	})
}

func TestAJobGoesOnWhenTheMakerOfItsTreeIsKilledOrSuspended(t *testing.T) {
	for name, signal := range map[string]unix.Signal{"killed": unix.SIGKILL, "suspended": unix.SIGSTOP} {
		t.Run(name, func(t *testing.T) {
			onSite(t, func(s site) {
				s.Dataset("data", 16, node.MiB)
				maker := s.beginSlowCopy(`cat "$1"/data/* | wc -c`)
				family := node.Family(maker.Cmd.Process.Pid)
				for pid := range family {
					_ = unix.Kill(pid, signal)
				}
				s.Network(node.Net{"link_mbs": 0})
				s.showsTruth()
				for pid := range family {
					_ = unix.Kill(pid, unix.SIGCONT)
				}
				if signal == unix.SIGSTOP {
					s.says(maker.Finish(), "16777216")
				} else if left := s.generations(); len(left) != 1 {
					t.Errorf("the half copy stays: %q", left)
				}
			})
		})
	}
}

func TestACopyOutlivesItsDaemonAndAnOutage(t *testing.T) {
	onSite(t, func(s site) {
		s.Dataset("files", 24, node.MiB)
		s.Sh(s.Backing, "tar -czf data.tgz -C files .")
		s.Network(node.Net{"link_mbs": 8})
		j := s.start(`cat "$1"/data/* | sha1sum`, s.archive("data.tgz", "data"))
		s.Eventually("the copy has room", func() bool { return len(s.generations()) > 0 && len(node.Running("daemon")) > 0 })
		s.Must(unix.Kill(node.Running("daemon")[0], unix.SIGKILL))
		calls := s.Network(node.Net{"errno": int(unix.ENOTCONN)})["calls"]
		s.Eventually("the job tries again", func() bool { return s.Network(nil)["calls"] > calls+40 })
		s.Network(node.Net{"errno": 0, "link_mbs": 0})
		s.says(j.Finish(), s.Sh(s.Backing, "cat files/* | sha1sum"))
		s.leftNothing()
	})
}

func TestAFileThatIsRewrittenWhileItIsCopiedIsOfOneVersion(t *testing.T) {
	onSite(t, func(s site) {
		s.change("mkdir data; head -c 12M /dev/urandom > data/model")
		j := s.beginSlowCopy(`sha1sum < "$1"/data/model`)
		s.change("head -c 12M /dev/urandom > /tmp/new; dd if=/tmp/new of=data/model bs=12M conv=notrunc status=none")
		s.Network(node.Net{"link_mbs": 0})
		s.says(j.Finish(), s.Sh(s.Backing, "sha1sum < data/model"))
		s.showsTruth()
	})
}

func TestARewriteThatWholeSecondsHideIsNotMissed(t *testing.T) {
	onSite(t, func(s site) {
		s.Network(node.Net{"coarse": 1, "skew_s": -3600})
		s.change("mkdir data; sleep $(date +0.%N | awk '{print 1 - $1}'); echo old > data/f")
		j := s.start("true", s.tree("data"))
		s.change("sleep 0.7; echo new 1<> data/f")
		j.Finish()
		s.is(s.run(`cat "$1"/data/f`, s.tree("data")).Stdout, "new\n")
	})
}

func TestWhatTheUserMayNotReadStaysUnreadableUntilThatChanges(t *testing.T) {
	onSite(t, func(s site) {
		s.Put("data/open", 10)
		s.PutBytes("data/secret", []byte("secret"))
		s.Put("data/private/inner", 10)
		for _, name := range []string{"data/secret", "data/private"} {
			s.Must(os.Chown(s.BackingPath(name), node.OtherUser, node.OtherUser))
			s.Must(os.Chmod(s.BackingPath(name), 0o700))
		}
		for range 2 {
			result := s.run(`cd "$1"/data; cat open > /dev/null; cat secret 2>&1 || ls private 2>&1 || stat -fc %T .`, s.tree("data"))
			s.says(result.Stderr, `you may not read "private" and 1 more`)
			s.omits(result.Stdout, "fuse")
			if strings.Count(result.Stdout, "Permission denied") != 2 {
				t.Errorf("the job got:\n%s", result.Stdout)
			}
		}
		s.Must(os.Chmod(s.BackingPath("data/secret"), 0o644))
		s.is(s.run(`cat "$1"/data/secret`, s.tree("data")).Stdout, "secret")
	})
}

func TestACopyGivesTheUsersGroupNoRightsOfAnotherGroup(t *testing.T) {
	onSite(t, func(s site) {
		s.change("mkdir data; echo > data/own; echo > data/project; chmod 660 data/*")
		s.Must(os.Chown(s.BackingPath("data/project"), node.User, node.OtherUser))
		s.is(s.run(`cd "$1"/data; stat -c %a own project`, s.tree("data")).Stdout, "660\n600\n")
	})
}

func TestUnderTheRootDirectoryLinksLeadWhereTheyDidAndNothingCanBeWritten(t *testing.T) {
	onSite(t, func(s site) {
		s.change(`mkdir -p blobs files/sub; echo outside > blobs/x; echo inside > files/y; cd files
			ln -s ../../blobs/x sub/out; ln -s ../../files/y sub/back; chmod 555 sub; tar -cf ../files.tar .`)
		for _, flag := range []string{s.tree("files"), s.archive("files.tar", "files")} {
			result := s.run(`cd "$STAGEFS_ROOT$1"/files; cat sub/out sub/back; readlink sub/back
				touch new 2> /dev/null || (echo >> y) 2> /dev/null || echo refused`, flag, "--no-namespace")
			s.is(result.Stdout, "outside\ninside\n../y\nrefused\n")
		}
	})
}

func TestASourceThatOnlyTreesHaveServedForAWeekIsReadAgainstAPurge(t *testing.T) {
	onSite(t, func(s site) {
		s.change("mkdir data; echo x > data/f; touch -a -d '40 days ago' data/f")
		// The origin's storage may move an access time, but this one has to stay as old as it is.
		s.Must(unix.Mount(s.Backing, s.Backing, "", unix.MS_BIND, ""))
		s.Must(unix.Mount("", s.Backing, "", unix.MS_REMOUNT|unix.MS_BIND|unix.MS_NOATIME, ""))
		s.StartOrigin(nil)
		job := func() { s.run("true", s.tree("data")) }
		job()
		s.Sh(s.generations()[0], "touch -d '8 days ago' manifest")
		if reads := s.Cost("read", job); reads != 1 {
			t.Errorf("the week's first job made %d reads", reads)
		}
		s.fetchesAtMost(0, "the week's second job", job)
	})
}
