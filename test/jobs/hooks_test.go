package jobs

import (
	"fmt"
	"os"
	"os/exec"
	"strings"
	"sync"
	"testing"

	"golang.org/x/sys/unix"

	"stagefs/test/node"
)

// slurmHook prepares a hook as slurmd starts one: as root, with no PATH and no HOME. Its time
// limit suits a loaded machine, unless args set another.
func slurmHook(n *node.Node, verb, id string, uid int, args ...string) *exec.Cmd {
	cmd := n.As(0).Command("stagefs", append([]string{verb, "--cache-dir=" + n.Cache, "--time-limit=1m"}, args...)...)
	cmd.Env = []string{
		"GORACE=" + os.Getenv("GORACE"), "SLURM_JOB_ID=" + id, "SLURM_JOB_USER=$(not trusted)",
		fmt.Sprint("SLURM_JOB_UID=", uid), fmt.Sprint("SLURM_JOB_GID=", uid),
	}
	return cmd
}

// hook runs a hook, which must exit with 0 and close its output, and returns its warnings.
func hook(n *node.Node, verb, id string, uid int, args ...string) string {
	n.T().Helper()
	return n.Succeed(slurmHook(n, verb, id, uid, args...)).Stderr
}

func staged(n *node.Node, id string) string { return "/run/stagefs/" + id + n.Origin }

func TestUnderRootSquashEachUserReadsExactlyWhatTheOriginAllows(t *testing.T) {
	onNode(t, func(n *node.Node) {
		names := []string{"public", "private", "group", "closed/inside"}
		for _, name := range names {
			n.Put(name, 2*node.MiB)
		}
		n.As(0).Sh(n.Backing, "chown 2:2 private closed; chmod 600 private; chmod 700 closed; chgrp 1 group; chmod 640 group")
		n.Network(node.Net{"squash_root": 1})
		n.Touched()
		n.Settle()
		const look = `for name; do sha256sum 2>/dev/null <"$name" || echo "no $name"; done; ls closed 2>/dev/null || :`
		for _, flag := range []string{"--ttl=0s", "--read-only"} {
			for _, uid := range []int{node.User, node.OtherUser} {
				equal(n, "warnings", hook(n, "prolog", fmt.Sprint(uid), uid, n.Origin, "--ttl=forever", flag), "")
				want := n.As(uid).Sh(n.Origin, look, names...)
				mentions(n, want, "no ")
				equal(n, fmt.Sprint("what user ", uid, " reads"), n.As(uid).Sh(staged(n, fmt.Sprint(uid)), look, names...), want)
			}
			for _, path := range []string{staged(n, "2") + "/public", "/run/stagefs/2/.manifest", n.Cache + "/format"} {
				mentions(n, n.As(node.OtherUser).Try("cat", path).Stderr, "Permission denied")
			}
			hook(n, "epilog", "1", node.OtherUser)
			hook(n, "epilog", "2", node.User)
		}
		leftNothing(n)
	})
}

func TestUsersShareCachedBytesAndWriteAsThemselves(t *testing.T) {
	onNode(t, func(n *node.Node) {
		n.Put("public", 4*node.MiB)
		n.Settle()
		hook(n, "prolog", "1", node.OtherUser, n.Origin)
		hook(n, "prolog", "2", node.User, n.Origin)
		n.Sh(staged(n, "2"), "stagefs prefetch public; echo x >made")
		equal(n, "bytes fetched again", n.Fetched(func() { n.As(node.OtherUser).Sh(staged(n, "1"), "sha256sum public") }), 0)
		equal(n, "owner", n.Sh(n.Backing, "stat -c %u:%g made"), "2:2\n")

		sameGroup := n.As(node.OtherUser).Command("stat", "/run/stagefs/2/var")
		sameGroup.SysProcAttr.Credential.Gid = node.User
		mentions(n, n.Finish(sameGroup).Stderr, "Permission denied")
	})
}

func TestWithoutACLsAUserOfTheSameGroupIsStillKeptOut(t *testing.T) {
	onNode(t, func(n *node.Node) {
		n.Must(unix.Mount("no-acls", "/run", "ramfs", 0, "mode=755"))
		n.Put("file", node.KiB)
		hook(n, "prolog", "2", node.User, n.Origin+":ro")
		n.Exec("cat", staged(n, "2")+"/file")
		sameGroup := n.As(node.OtherUser).Command("cat", staged(n, "2")+"/file")
		sameGroup.SysProcAttr.Credential.Gid = node.User
		mentions(n, n.Finish(sameGroup).Stderr, "Permission denied")
	})
}

func TestHooksMayRepeatAndRunSideBySide(t *testing.T) {
	onNode(t, func(n *node.Node) {
		want := sum(n.Put("shard", node.MiB))
		together := func(verb string, args ...string) {
			var all sync.WaitGroup
			for _, id := range []string{"1", "1", "1", "2", "3"} {
				all.Go(func() {
					if output, err := slurmHook(n, verb, id, node.User, args...).CombinedOutput(); err != nil || len(output) > 0 {
						n.T().Errorf("%s of job %s: %v: %s", verb, id, err, output)
					}
				})
			}
			all.Wait()
		}
		together("epilog")
		together("prolog", n.Origin, "--scratch=4M")
		n.Exec("touch", "/run/stagefs/1/.scratch/kept")
		together("prolog", n.Origin, "--scratch=4M")
		equal(n, "mounts", strings.Count(string(n.Read("/proc/self/mountinfo")), "fuse.stagefs"), 6)
		equal(n, "sum", n.Sh(staged(n, "1"), "sha256sum <shard; test -e /run/stagefs/1/.scratch/kept"), want)
		together("epilog")
		leftNothing(n)
		equal(n, "the origin", strings.Join(n.List(n.Backing), " "), "shard")
	})
}

func TestAPrologThatCannotCacheLinksToTheOrigin(t *testing.T) {
	onNode(t, func(n *node.Node) {
		want := sum(n.Put("set/shard", node.MiB))
		check := func(id, phrase string, args ...string) {
			mentions(n, hook(n, "prolog", id, node.User, append([]string{n.Origin + "/set"}, args...)...), phrase)
			n.Network(node.Net{"stall": 0})
			equal(n, id, n.Sh("/", `eval "$(stagefs env --job "$1")"; sha256sum <"$STAGEFS_ROOT$2/set/shard"`, id, n.Origin), want)
			equal(n, id, n.Sh(staged(n, id), "sha256sum <set/shard"), want)
			equal(n, "the epilog's warnings", hook(n, "epilog", id, node.User), "")
			leftNothing(n)
		}
		check("bad-size", "lots", "--cache-size=lots")
		check("bad-flag", "--wrong", "--wrong")
		check("bad-cache", "--cache-dir", "--cache-dir="+n.Origin+"/cache")
		check("bad-user", "nobody here", "--user=nobody here")
		check("no-scratch", "no scratch", "--scratch=900T")
		n.Network(node.Net{"stall": 1})
		check("hung-origin", "uncached", "--time-limit=1s")
		n.Must(unix.Mount("/dev/null", "/dev/fuse", "", unix.MS_BIND, ""))
		check("no-fuse", "uncached")
		equal(n, "the origin", strings.Join(n.List(n.Backing+"/set"), " "), "shard")
	})
}

func TestJobIDsAndUserNamesStayText(t *testing.T) {
	onNode(t, func(n *node.Node) {
		hook(n, "prolog", "7", node.User, n.Origin)
		for _, id := range []string{"", ".", "..", "../stagefs/7", "7/", "/", "a b", "8\nexport X=y", "$(touch x)", strings.Repeat("9", 300)} {
			mentions(n, hook(n, "prolog", id, node.User, n.Origin), "job")
			mentions(n, hook(n, "epilog", id, node.User), "job")
			equal(n, "env", n.Stagefs("env", "--job="+id).Stdout, "export STAGEFS_ROOT=\n")
		}
		equal(n, "jobs", strings.Join(n.List("/run/stagefs"), " "), "7")
		for _, user := range []string{"-G", "--help", "bin; id", "+0", " 0", "4294967295", "4294967296", "-1"} {
			mentions(n, hook(n, "prolog", "8", node.User, n.Origin, "--user="+user), "look up the user")
			equal(n, "mounted for "+user, node.Mounted(staged(n, "8")), false)
			hook(n, "epilog", "8", node.User)
		}
		equal(n, "job 7 is mounted", node.Mounted(staged(n, "7")), true)
	})
}

func TestHooksClearDeadMountsAndBusyOnesWithoutDeletingData(t *testing.T) {
	onNode(t, func(n *node.Node) {
		want := sum(n.Put("directory/shard", node.MiB))
		hook(n, "prolog", "1", node.User, n.Origin, "--scratch=4M")
		n.KillAll(node.Processes())
		n.WaitForNoProcesses()
		n.Eventually("env leads around the dead mount", func() bool { // It lets a path pass whose look is slow.
			return n.Sh("/", `eval "$(stagefs env --job 1)"; sha256sum <"$STAGEFS_ROOT$1/directory/shard" || :`, n.Origin) == want
		})
		equal(n, "warnings", hook(n, "prolog", "1", node.User, n.Origin, "--scratch=4M"), "")
		equal(n, "after a second prolog", n.Sh(staged(n, "1"), "sha256sum <directory/shard"), want)
		n.KillAll(node.Processes())
		n.WaitForNoProcesses()
		hook(n, "epilog", "1", node.User)
		leftNothing(n)

		hook(n, "prolog", "2", node.User, n.Origin, "--scratch=4M")
		n.Open(staged(n, "2")+"/directory/shard", os.O_RDONLY)
		n.Open("/run/stagefs/2/.scratch/open", os.O_RDWR|os.O_CREATE)
		n.Network(node.Net{"stall": 1})
		hook(n, "epilog", "2", node.User, "--time-limit=2s")
		equal(n, "job directories", len(n.List("/run/stagefs")), 0)
		n.Network(node.Net{"stall": 0})
		leftNothing(n)
		equal(n, "the origin", sum(n.Read(n.Backing+"/directory/shard")), want)
	})
}

func TestAnEpilogLeavesAForeignMountAndItsFilesAlone(t *testing.T) {
	onNode(t, func(n *node.Node) {
		n.Must(os.Symlink("nowhere", n.UserDir("backing/empty")+"-link"))
		hook(n, "prolog", "1", node.User)
		n.Must(os.Mkdir("/run/stagefs/1/bind", 0o755))
		n.Must(unix.Mount(n.Backing, "/run/stagefs/1/bind", "", unix.MS_BIND, ""))
		mentions(n, hook(n, "epilog", "1", node.User), "busy")
		equal(n, "the origin", strings.Join(n.List(n.Backing), " "), "empty empty-link")
	})
}

func TestAReusedJobIDGivesTheNewUserNothingOfTheOld(t *testing.T) {
	onNode(t, func(n *node.Node) {
		hook(n, "prolog", "1", node.User, n.Origin, "--scratch=4M")
		n.Exec("touch", "/run/stagefs/1/.scratch/secret")
		hook(n, "prolog", "1", node.OtherUser, n.Origin, "--scratch=4M")
		equal(n, "scratch", n.As(node.OtherUser).Sh("/run/stagefs/1/.scratch", "touch mine; ls"), "mine\n")
		mentions(n, n.Try("ls", staged(n, "1")).Stderr, "Permission denied")
	})
}

func TestOnAPrologMountAUsersCommandsShowAndTouchOnlyWhatThatUserMay(t *testing.T) {
	onNode(t, func(n *node.Node) {
		n.Put("public", node.MiB)
		n.Put("closed/secret", 2*node.MiB)
		n.As(0).Sh(n.Backing, "chown -R 2:2 closed; chmod 700 closed")
		n.Touched()
		n.Settle()
		hook(n, "prolog", "mine", node.User, n.Origin)
		hook(n, "prolog", "theirs", node.OtherUser, n.Origin)
		mine, theirs, other := staged(n, "mine"), staged(n, "theirs"), n.As(node.OtherUser)
		n.Stagefs("prefetch", mine)

		equal(n, "bytes that the other user sees", other.StatusOf(theirs).Path.CachedBytes, node.MiB)
		equal(n, "mounts that the other user sees", len(other.StatusOf(theirs).Mounts), 1)
		for _, verb := range []string{"status", "prefetch", "evict"} {
			for _, path := range []string{mine, theirs + "/closed/secret"} {
				if result := other.Try("stagefs", verb, path); result.Code == 0 && strings.Contains(result.Stdout, "2.0 MiB") {
					n.T().Errorf("%s %s: %+v", verb, path, result)
				}
			}
		}
		other.Try("stagefs", "clean")
		other.Try("stagefs", "unmount", theirs)
		other.Try("stagefs", "evict", theirs)
		equal(n, "bytes left", n.StatusOf(mine).Path.CachedBytes, 2*node.MiB)
	})
}
