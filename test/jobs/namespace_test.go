package jobs

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"stagefs/test/node"
)

// putColleaguesFiles makes a directory that all may write to, with a file and a repository of another user.
func putColleaguesFiles(n *node.Node) {
	n.Need("git")
	n.As(0).Sh(n.Backing, `mkdir -m 777 shared; cd shared; git init -q repository; touch mine theirs; chmod 666 theirs
		chown -R 1:1 repository theirs; chown 2:2 mine`)
}

const listOwnFiles = `cd "$1/shared"; find . -user 2; git -C repository status >/dev/null 2>&1 || echo refused; `

func TestAColleaguesFilesDoNotShowAsTheUsersAndCanStillBeWritten(t *testing.T) {
	onNode(t, func(n *node.Node) {
		putColleaguesFiles(n)
		for _, origins := range [][]string{{n.Origin + ":ro"}, {n.Origin}, {"--auto"}, {n.Origin + ":ro", n.Origin + "/shared"}, {n.Origin, "--allow-other"}} {
			equal(n, fmt.Sprint("with ", origins), n.Stagefs(script(n, listOwnFiles, origins...)...).Stdout, "./mine\nrefused\n")
		}
		n.Stagefs(script(n, `cd "$1/shared"; echo more >>theirs; touch new; find . -type f -user 2 -delete`, n.Origin)...)
		n.CheckLists(n.BackingPath("shared"), "repository", "theirs")
		n.CheckHolds(n.BackingPath("shared/theirs"), "more\n")
		leftNothing(n)
	})
}

func TestWithoutAWorkingHelperOriginsAndScratchAreMountedInsideTheNamespace(t *testing.T) {
	onNode(t, func(n *node.Node) {
		putColleaguesFiles(n)
		n.WrapHelper("echo refused >&2; exit 1")
		equal(n, "read-only", n.Stagefs(script(n, listOwnFiles, n.Origin+":ro")...).Stdout, "./mine\nrefused\n")
		result := n.Stagefs(script(n, fsType+`echo more >>"$1/shared/theirs"; fstype "$1"`, n.Origin, "--quiet")...)
		equal(n, "writable", result.Stdout+result.Stderr, "fuse.stagefs\n")
		equal(n, "scratch", n.Stagefs(script(n, fsType+`fstype "$TMPDIR"`, "--scratch=4M")...).Stdout, "fuse.stagefs\n")
		leftNothing(n)
	})
}

func TestAJobInPlaceHasNoMountOutsideItsNamespace(t *testing.T) {
	onNode(t, func(n *node.Node) {
		n.Must(unix.Mount("", "/tmp", "", unix.MS_SHARED, "")) // as under systemd
		n.Sh(n.Backing, "mkdir a b")
		j := n.StartJob(script(n, `grep -c fuse.stagefs /proc/self/mounts; echo ready; read _`, n.Origin+"/a", n.Origin+"/b", "--quiet")...).Await("ready")
		equal(n, "mounts inside", j.Output.String(), "2\nready\n")
		equal(n, "mounts outside", strings.Count(string(n.Read("/proc/self/mountinfo")), "fuse.stagefs"), 0)
		equal(n, "status", j.Send("\n").Wait(), 0)
		leftNothing(n)
	})
}

func TestAJobThatIsKilledWhileItHasAnOuterMountLeavesNothing(t *testing.T) {
	onNode(t, func(n *node.Node) {
		steps := n.UserDir("steps")
		n.WrapHelper(`$real "$@" || exit; test "$1" = -o || exit 0
			touch ` + steps + `/mounted; until rm ` + steps + `/go 2>/dev/null; do sleep 0.05; done; rm ` + steps + `/mounted`)
		for _, whole := range []int{1, -1} { // run alone, then its process group
			j := n.StartJob(script(n, "true", n.Origin)...)
			n.Eventually("the outer mount is made", func() bool { return n.Exists(steps + "/mounted") })
			n.Must(unix.Kill(whole*j.PID(), unix.SIGKILL))
			n.Sh(steps, "touch go")
			leftNothing(n)
		}
	})
}

func TestAJobWithNothingToPutInPlaceGetsNoUserNamespace(t *testing.T) {
	onNode(t, func(n *node.Node) {
		outside := string(n.Read("/proc/self/uid_map"))
		const show = "cat /proc/self/uid_map"
		for _, scratch := range []string{"--scratch=4M", "--scratch=4M:soft"} {
			equal(n, scratch, n.Stagefs(script(n, show, scratch)...).Stdout, outside)
		}
		n.WaitForNoProcesses()
		n.Must(os.Chown(n.Cache, node.OtherUser, node.OtherUser))
		result := n.Stagefs(script(n, show, n.Origin)...)
		equal(n, "with no usable cache", result.Stdout, outside)
		equal(n, "warnings in "+result.Stderr, strings.Count(result.Stderr, "read uncached"), 1)
		leftNothing(n)
	})
}

func TestASoftScratchInADeepCacheHasAShortPathWithNoNamespace(t *testing.T) {
	onNode(t, func(n *node.Node) {
		cache := "--cache-dir=" + n.Disk + "/" + strings.Repeat("deep", 20)
		n.Stagefs(script(n, `test ${#TMPDIR} -lt 64; touch "$TMPDIR/t"; test -n "$(find "$TMPDIR" -name t)"`, "--scratch=4M:soft", cache)...)
		leftNothing(n)
	})
}

func TestSSHReadsRootsConfigurationAndTheUsersOwnInsideAJob(t *testing.T) {
	onNode(t, func(n *node.Node) {
		n.Need("ssh")
		n.OwnEtc()
		home := os.Getenv("HOME")
		n.As(0).Sh("/etc", `sed -i "s|^\(bin:.*:\)[^:]*:|\1$1:|" passwd
			rm -rf ssh; mkdir -p ssh/ssh_config.d "site wide"; cd ssh
			echo "Include ssh_config.d/*.conf # and no more" >ssh_config
			printf 'Match final all\n  include="/etc/site wide/link"\n' >ssh_config.d/50-site.conf
			echo "ServerAliveInterval 31" >"../site wide/policy"; ln -s policy "../site wide/link"
			echo "Port 2222" >../lab.conf`, home)
		n.Sh(home, `mkdir .ssh; printf 'User me\nInclude more\n' >.ssh/config; echo "Include /etc/lab.conf" >.ssh/more`)
		const settings = `ssh -G cluster` // -G connects to nothing.
		want := n.Sh("/", settings)
		mentions(n, want, "serveraliveinterval 31", "port 2222", "user me")
		for _, origins := range [][]string{{n.Origin}, {n.Origin + ":ro"}, {home}} {
			equal(n, "the settings", n.Stagefs(script(n, settings+`; ! (chmod u+w /etc/lab.conf || echo >>/etc/lab.conf)`, origins...)...).Stdout, want)
		}
		n.Must(os.Chmod("/etc/lab.conf", 0o666))
		mentions(n, n.Try("stagefs", script(n, settings, n.Origin)...).Stderr, "Bad owner or permissions on /etc/lab.conf")
		leftNothing(n)
	})
}

func TestEmptyingTemporaryDirectoriesReachesNeitherAnOriginNorTheScratch(t *testing.T) {
	const empty = `touch "$TMPDIR/t" /tmp/stray; (rm -rf /tmp/* /dev/shm/*; find /tmp /dev/shm -mindepth 1 -delete) 2>/dev/null || true
		test ! -e /tmp/stray; test -e "$TMPDIR/t"; rm -rf "$TMPDIR"/*; cat "$STAGEFS_ROOT$1/thesis"`
	inBothForms(t, func(n *node.Node, form string) {
		n.Must(unix.Mount("shm", "/dev/shm", "tmpfs", 0, "mode=1777"))
		n.Sh(n.Backing, "echo draft >thesis")
		for _, origin := range []string{n.Origin, "--auto"} {
			equal(n, "as a user", n.Stagefs(script(n, empty, origin, "--scratch=4M", form)...).Stdout, "draft\n")
		}
		equal(n, "as root", n.As(0).Stagefs(script(n, empty, n.Origin, "--scratch=4M", "--cache-dir="+n.Disk+"/root", form)...).Stdout, "draft\n")
		n.CheckHolds(n.BackingPath("thesis"), "draft\n")
		leftNothing(n)
	})
}

func TestAPlaceThatTheHelperRefusesIsPassedOver(t *testing.T) {
	inBothForms(t, func(n *node.Node, form string) {
		putColleaguesFiles(n)
		n.ConfineHelper()
		for _, scratch := range []string{"--scratch=4M", "--scratch=none"} {
			result := n.Stagefs(script(n, fsType+`cd "$STAGEFS_ROOT$1/shared"; fstype "$PWD"; find . -user 2`, n.Origin, scratch, form, "--quiet")...)
			equal(n, "the output", result.Stdout+result.Stderr, "fuse.stagefs\n./mine\n")
		}
		n.CheckLists("/run/stagefs-run")
		leftNothing(n)
	})
}

func TestAPathUnderTheRootThatIsInNoOriginTakesNoFile(t *testing.T) {
	onNode(t, func(n *node.Node) {
		n.Sh(n.Backing, "mkdir data results")
		result := n.Stagefs(script(n, `! mkdir -p "$STAGEFS_ROOT$1/results" && ! mkdir "$STAGEFS_ROOT/results"`, n.Origin+"/data", "--no-namespace")...)
		mentions(n, result.Stderr, "Permission denied")
		leftNothing(n)
	})
}
