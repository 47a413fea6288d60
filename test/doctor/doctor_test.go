// Package doctor_test breaks one thing at a time on a node, and reads what `stagefs doctor` says.
package doctor_test

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"stagefs/test/node"
)

func TestMain(m *testing.M) { node.Main(m) }

// longPath matches a path that cannot be expected to fit on a line.
var longPath = regexp.MustCompile(`/\S{40}`)

// says checks the exit code, and that each pattern matches a finding with its fix on the same line.
func says(n *node.Node, result node.Result, code int, patterns ...string) string {
	n.T().Helper()
	_, findings, _ := strings.Cut(result.Stdout, ".\n\n")
	for line := range strings.Lines(findings) {
		if len(line) > 81 && !longPath.MatchString(line) {
			n.T().Errorf("wider than 80 columns: %q", line)
		}
	}
	text := regexp.MustCompile(` +`).ReplaceAllString(strings.ReplaceAll(findings, "\n  ", " "), " ")
	for line := range strings.Lines(text) {
		if !regexp.MustCompile(`^((ok|note|warn) .*|FAIL .* Fix: .*)\.\n`).MatchString(line) || strings.Contains(line, "\x1b") {
			n.T().Errorf("not a finding, or a failure without a fix: %q", line)
		}
	}
	for _, pattern := range patterns {
		if !regexp.MustCompile(`(?m)^` + pattern).MatchString(text) {
			n.T().Errorf("nothing matches %q", pattern)
		}
	}
	if result.Code != code || n.T().Failed() {
		n.T().Fatalf("exit %d, want %d:\n%s%s", result.Code, code, result.Stdout, result.Stderr)
	}
	return text
}

func doctor(n *node.Node, args ...string) node.Result {
	return n.Try("stagefs", append([]string{"doctor"}, args...)...)
}

func firstLine(result node.Result) string {
	line, _, _ := strings.Cut(result.Stdout, "\n")
	return line
}

func checkLineHas(n *node.Node, result node.Result, words string) {
	n.T().Helper()
	if line := firstLine(result); !strings.HasPrefix(line, "stagefs run --auto --scratch auto ") || !strings.Contains(line, words) {
		n.T().Errorf("the first line is %q, and should be a command with %q", line, words)
	}
}

// cover puts a file over one of the machine's, for this sandbox alone.
func cover(n *node.Node, path, content string, mode os.FileMode) {
	file := filepath.Join(n.Root, filepath.Base(path))
	n.Must(os.WriteFile(file, []byte(content), mode))
	n.Must(unix.Mount(file, path, "", unix.MS_BIND, ""))
}

func TestAHealthyNodePassesAndNothingIsLeft(t *testing.T) {
	node.Run(t, func(n *node.Node) {
		n.Network(node.Net{"rtt_us": 20_000})
		before := n.Read("/proc/self/mountinfo")
		for _, as := range []*node.Node{n, n.As(node.User)} {
			text := says(n, doctor(as, n.Origin+":ro"), 0, "ok /dev/fuse", "ok fusermount3", "ok user namespaces", "ok overlay", "ok takeover",
				"ok cache disk", `\w+ cache space`, "ok preallocation", `\w+ other disks`, `\w+ /tmp`, "ok origin locks", "ok origin latency")
			if ms, _ := strconv.ParseFloat(regexp.MustCompile(`takes ([\d.]+) ms`).FindStringSubmatch(text)[1], 64); ms < 20 {
				t.Errorf("a round trip of 20 ms was measured as %v ms", ms)
			}
		}
		n.WaitForNoProcesses()
		if left := slices.Concat(n.List(n.Disk), n.List(n.Backing)); len(left) > 0 {
			t.Errorf("left behind: %v", left)
		}
		if after := n.Read("/proc/self/mountinfo"); string(after) != string(before) {
			t.Errorf("the mounts became:\n%s", after)
		}
	})
}

func TestItAgreesWithARealMountOnPassthroughAndLeavesItsDaemonAlone(t *testing.T) {
	node.Run(t, func(n *node.Node) {
		n.Put("shard", 8*node.MiB)
		for _, as := range []*node.Node{n, n.As(node.User)} {
			as.Mount("--read-only", "--ttl=forever")
			as.Exec("cksum", n.Path("shard"), n.Path("shard"))
			pid, level := as.Status().Daemon.PID, "note"
			if as.MountStatus().Passthrough {
				level = "ok"
			}
			says(n, doctor(as), 0, level+" passthrough", "note origin ")
			if now := as.Status().Daemon.PID; now != pid {
				t.Errorf("the daemon was %d, and is %d", pid, now)
			}
			as.Unmount()
			n.WaitForNoProcesses()
			n.Must(os.RemoveAll(n.Cache))
		}
	})
}

func TestAClosedFUSEDeviceIsAFailureWithItsFix(t *testing.T) {
	node.Run(t, func(n *node.Node) {
		user := n.As(node.User)
		n.Must(os.Chmod("/run/fuse", 0o600)) // The sandbox's own copy of the device.
		result := doctor(user)
		says(n, result, 1, "FAIL /dev/fuse.*chmod 666", "warn fusermount3", "ok stage-in", "FAIL takeover", "ok cache disk")
		n.PutBytes("data/f", []byte("copied"))
		line := strings.NewReplacer("DATASET", `"$1"`, "COMMAND", `cat "$1/f"`).Replace(firstLine(result))
		if got := user.Sh("/", line, n.Origin+"/data"); !strings.HasPrefix(got, "copied") || len(n.List(n.Cache+"/trees")) != 1 {
			t.Errorf("%s gave %q, or made no copy", line, got)
		}
		n.Must(unix.Mount("/dev/null", "/dev/fuse", "", unix.MS_BIND, ""))
		says(n, doctor(user), 1, "FAIL /dev/fuse.*modprobe")
	})
}

func TestAHelperThatIsNotSetuidCostsOnlyMount(t *testing.T) {
	node.Run(t, func(n *node.Node) {
		n.Need("fusermount3")
		user := n.As(node.User)
		cover(n, "/usr/bin/fusermount3", string(n.Read("/usr/bin/fusermount3")), 0o755)
		cover(n, "/etc/fuse.conf", "", 0o644)
		text := says(n, doctor(user), 0, "warn fusermount3.*setuid", "note user_allow_other", "ok user namespaces", "ok overlay", "ok takeover")
		if advice := regexp.MustCompile(`admin|install|/etc/|(?m)^\w+ (fusermount3|user_allow_other|passthrough).*Fix:`).FindString(text); advice != "" {
			t.Errorf("a user for whom run works is told %q", advice)
		}
	})
}

func TestItTriesThePlacesOfRunWhereAppArmorConfinesTheHelper(t *testing.T) {
	node.Run(t, func(n *node.Node) {
		n.ConfineHelper()
		says(n, doctor(n.As(node.User)), 0, "ok fusermount3", "ok takeover")
		n.CheckLists("/run/stagefs-run")
		n.CheckLists("/tmp")
	})
}

func TestWithoutUserNamespacesItNamesTheOtherWay(t *testing.T) {
	node.Run(t, func(n *node.Node) {
		n.NeedRoot("chroot")
		// The kernel gives no user namespace to a process in a chroot.
		root := n.UserDir("root")
		n.Must(unix.Mount("/", root, "", unix.MS_BIND|unix.MS_REC, ""))
		command := n.As(node.User).Command("stagefs", "doctor")
		command.SysProcAttr.Chroot = root
		result := n.Finish(command)
		says(n, result, 0, "warn user namespaces.*STAGEFS_ROOT", "ok fusermount3", "ok takeover")
		checkLineHas(n, result, " --no-namespace ")
	})
}

func TestUserAllowOtherCountsOnlyOutsideAComment(t *testing.T) {
	node.Run(t, func(n *node.Node) {
		n.Need("fusermount3")
		cover(n, "/etc/fuse.conf", "#user_allow_other\n", 0o644)
		says(n, doctor(n), 0, "note user_allow_other.*/etc/fuse.conf")
		n.Must(os.WriteFile(filepath.Join(n.Root, "fuse.conf"), []byte(" user_allow_other # for Singularity\n"), 0o644))
		says(n, doctor(n), 0, "ok user_allow_other")
	})
}

func TestMemoryInPlaceOfADiskIsPointedOut(t *testing.T) {
	node.Run(t, func(n *node.Node) {
		n.Must(unix.Mount("tmp", "/tmp", "tmpfs", 0, ""))
		says(n, doctor(n, "--cache-dir=/tmp/cache"), 1, "FAIL cache disk.*tmpfs.*--cache-size", "warn /tmp.*--scratch")
		n.Must(unix.Mount("ram", n.Disk, "ramfs", 0, ""))
		result := doctor(n, "--cache-size=1M")
		says(n, result, 0, "warn cache disk.*memory", "warn preallocation")
		checkLineHas(n, result, " --cache-size 1M ")
	})
}

func TestASmallDiskIsWarnedOfAndALargerOneSuggested(t *testing.T) {
	node.Run(t, func(n *node.Node) {
		n.LoopDisk(32)
		n.Neighbour().LoopDisk(2048)
		result := doctor(n)
		text := says(n, result, 0, "warn cache space.*inodes", "note other disks.*--cache-dir /")
		checkLineHas(n, result, regexp.MustCompile(`--cache-dir /[^,]*`).FindString(text))
		says(n, doctor(n, "--min-free=1G"), 0, "warn cache space.*cannot grow")
		n.Must(unix.Mount("", n.Disk, "", unix.MS_REMOUNT|unix.MS_RDONLY, ""))
		says(n, doctor(n), 1, "FAIL cache disk.*read-only")
	})
}

func TestItRefusesTheCacheDirectoriesThatAMountRefuses(t *testing.T) {
	node.Run(t, func(n *node.Node) {
		n.NeedRoot("a directory of another user's")
		n.Sh(n.Disk, "mkdir papers; touch papers/thesis file")
		for dir, cause := range map[string]string{
			n.UserDir("theirs"): "another user", n.Disk + "/papers": "thesis", n.Disk + "/file": "not a directory", n.Origin + "/cache": "network",
		} {
			says(n, doctor(n, "--cache-dir", dir), 1, "FAIL cache disk.*"+cause)
			if n.Try("stagefs", "mount", n.Origin, n.Mnt, "--cache-dir", dir).Code == 0 {
				t.Fatalf("a mount took %s", dir)
			}
		}
	})
}

func TestAnOriginThatIsMissingOrHangsIsAFailureNotAHang(t *testing.T) {
	node.Run(t, func(n *node.Node) {
		says(n, doctor(n, n.Origin+"/no\n\x1b[2J\xff"), 1, "FAIL origin .*no such file")
		n.Network(node.Net{"stall": 1})
		says(n, doctor(n, n.Origin), 1, fmt.Sprintf("FAIL origin %s gave no answer", n.Origin), "ok takeover")
		n.Network(node.Net{"stall": 0})
		n.WaitForNoProcesses()
	})
}

func TestLocksAreTriedOnAnOriginThatTakesNoNewFile(t *testing.T) {
	node.Run(t, func(n *node.Node) {
		user := n.As(node.User)
		n.Must(os.Mkdir(filepath.Join(n.Backing, "dataset"), 0o755))
		says(n, doctor(user, n.Origin+"/dataset"), 0, "note origin locks")
		n.Put("dataset/train/shard", 1)
		says(n, doctor(user, n.Origin+"/dataset"), 0, "ok origin locks")
	})
}

func TestSeveralOriginsAreTriedAndLocksThatStayOnTheNodeAreWarnedOf(t *testing.T) {
	node.Run(t, func(n *node.Node) {
		other := n.Neighbour()
		other.StartOrigin(node.Net{"no_locks": 1})
		says(n, doctor(n, n.Origin, other.Origin+":static"), 0,
			"ok origin latency.*"+n.Origin+".*\nok origin locks", "ok origin latency.*"+other.Origin+".*\nwarn origin locks.*other nodes")
	})
}

func TestTheCommandThatItPrintsCachesTheNetworkMountsThatItLists(t *testing.T) {
	node.Run(t, func(n *node.Node) {
		n.HideMachinesNetworkMounts()
		n.Put("it's/shard", node.MiB)
		n.Settle()
		user := n.As(node.User)
		n.Must(os.Unsetenv("STAGEFS_CACHE_DIR"))
		says(n, doctor(user, "--cache-dir", n.Cache), 0, "ok network mount "+n.Origin+` \(fuse.slowstore\)`)
		for _, origins := range [][]string{nil, {n.Origin + "/it's:ro"}} {
			command := firstLine(doctor(user, append(origins, "--cache-dir", n.Cache)...))
			job := func() { user.Sh("/", strings.Replace(command, "COMMAND", `cksum "$1"`, 1), n.Origin+"/it's/shard") }
			job()
			if fetched := n.Fetched(job); fetched != 0 || !n.Exists(n.Cache) {
				t.Errorf("the second run of %s fetched %d bytes", command, fetched)
			}
		}
	})
}
