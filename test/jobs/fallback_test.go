package jobs

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"stagefs/test/node"
)

func TestWithoutNamespacesTheOriginsAreCachedUnderTheRoot(t *testing.T) {
	onNode(t, func(n *node.Node) {
		want := sum(n.Put("shard", 2*node.MiB))
		n.Settle()
		args := script(n, `test -n "$STAGEFS_ROOT"; sha256sum <"$STAGEFS_ROOT$1/shard"; touch "$TMPDIR/t"`, n.Origin, "--scratch=4M")
		first := n.Stagefs(append([]string{"run", "--no-namespace"}, args[1:]...)...)
		equal(n, "sum", first.Stdout, want)
		equal(n, "warnings with --no-namespace", strings.Count(first.Stderr, "warning"), 0)
		for _, denied := range []string{"namespaces", "mounts"} {
			equal(n, "bytes fetched with no "+denied, n.Fetched(func() {
				result := n.Succeed(n.As(0).Child("restrict", append([]string{denied, "stagefs"}, args...)...))
				equal(n, "sum", result.Stdout, want)
				mentions(n, result.Stderr, "warning", "$STAGEFS_ROOT")
			}), 0)
		}
		leftNothing(n)
	})
}

func TestWithoutFUSETheCommandRunsUncachedButScratchIsRefused(t *testing.T) {
	onNode(t, func(n *node.Node) {
		want := sum(n.Put("shard", node.MiB))
		n.Must(os.Chmod("/run/fuse", 0o600)) // The sandbox's own /dev/fuse.
		n.Must(os.Setenv("STAGEFS_ROOT", "/stale"))
		result := n.Try("stagefs", script(n, `set -u; sha256sum <"$STAGEFS_ROOT$1/shard"; exit 5`, n.Origin, "--quiet")...)
		equal(n, "status", result.Code, 5)
		equal(n, "sum", result.Stdout, want)
		mentions(n, result.Stderr, "uncached", "/dev/fuse")
		equal(n, "warnings", strings.Count(result.Stderr, "warning"), 1)

		result = n.Try("stagefs", script(n, "echo started", n.Origin, "--scratch=1M")...)
		equal(n, "with scratch", fmt.Sprint(result.Code, result.Stdout), "1")
		mentions(n, result.Stderr, "--scratch", "/dev/fuse")
		leftNothing(n)
	})
}

func TestAnUnusableCacheDiskCostsOnlyAWarning(t *testing.T) {
	onNode(t, func(n *node.Node) {
		want := sum(n.Put("shard", node.MiB))
		n.LoopDisk(32)
		read := func(disk string) {
			result := n.Stagefs(script(n, `sha256sum <"$STAGEFS_ROOT$1/shard"`, n.Origin)...)
			equal(n, "sum with a disk that is "+disk, result.Stdout, want)
			mentions(n, result.Stderr, "warning", n.Cache)
			equal(n, "status with scratch", n.Try("stagefs", script(n, "true", "--scratch=1M")...).Code, 1)
		}
		n.Must(os.Chmod(n.Disk, 0o755))
		read("not ours to write")
		n.As(0).Exec("mount", "-o", "remount,ro", n.Disk)
		read("read-only")
		leftNothing(n)
	})
}

// otherDaemon greets as another release's daemon of the cache args[0], and makes the file args[1].
func otherDaemon(args []string) error {
	_, err := node.PlayOtherDaemon(args[0], "v9")
	if err = errors.Join(err, os.WriteFile(args[1], nil, 0o644)); err != nil {
		return err
	}
	select {}
}

func TestBesideAnotherReleasesDaemonAJobRunsUncachedWithASoftScratchAndOneWarning(t *testing.T) {
	inBothForms(t, func(n *node.Node, form string) {
		n.Sh(n.Backing, "mkdir a b; echo data >a/file")
		daemon := n.Child("other-daemon", n.Cache, n.UserDir("steps")+"/listening")
		n.Must(daemon.Start())
		n.Eventually("the daemon listens", func() bool { return n.Exists(n.Root + "/steps/listening") })
		const work = `cp "$STAGEFS_ROOT$1/a/file" "$TMPDIR"; head -c 2M /dev/zero >"$TMPDIR/t"; cat "$TMPDIR/file"; grep -c " $1/a " /proc/self/mounts || true`
		result := n.Stagefs(script(n, work, n.Origin+"/a", n.Origin+"/b:ro", "--scratch=1M", form)...)
		equal(n, "output", result.Stdout, "data\n0\n")
		equal(n, "warnings in "+result.Stderr, strings.Count(result.Stderr, "warning"), 1)
		mentions(n, result.Stderr, "runs uncached", "version v9")
		n.Must(daemon.Process.Kill())
		leftNothing(n)
	})
}

func TestAnOriginThatIsAwayAtTheStartDoesNotStopTheJob(t *testing.T) {
	onNode(t, func(n *node.Node) {
		want := sum(n.Put("set/shard", node.MiB))
		n.Network(node.Net{"errno": int(unix.ENOTCONN)})
		j := n.StartJob(script(n, `echo ready; read _; sha256sum <"$1/set/shard"`, n.Origin+"/set")...).Await("ready")
		n.Network(node.Net{"errno": 0})
		equal(n, "status", j.Send("\n").Await(want).Wait(), 0)
	})
}

// A script and an empty setuid file stand in for Singularity, which has no setuid build to test with.
func TestSetuidSingularityGetsTheRootFormBoundToTheUsualPaths(t *testing.T) {
	onNode(t, func(n *node.Node) {
		program, starter := n.UserDir("prefix/bin")+"/singularity", n.UserDir("prefix/libexec/singularity/bin")+"/starter-suid"
		n.Must(os.WriteFile(program, []byte("#!/bin/sh\necho \"$STAGEFS_ROOT\"; echo \"$SINGULARITY_BINDPATH\"\n"+
			"cat /proc/self/uid_map; grep fuse.stagefs /proc/self/mounts; exit 0\n"), 0o755))
		n.Must(os.WriteFile(starter, nil, 0o755))
		n.Must(os.Setenv("PATH", filepath.Dir(program)+":"+os.Getenv("PATH")))
		n.Must(os.Mkdir("/run/stagefs-run", 0o755)) // Root is let in only where no cleaner goes.
		n.Must(os.Chown("/run/stagefs-run", node.User, node.User))
		fuseConf := filepath.Join(n.Root, "fuse.conf")
		n.Must(os.WriteFile(fuseConf, []byte("user_allow_other\n"), 0o644))
		n.Must(unix.Mount(fuseConf, "/etc/fuse.conf", "", unix.MS_BIND, ""))
		launch := func() (root, rest, stderr string) {
			result := n.Stagefs(script(n, "true;singularity exec image.sif true", n.Origin)...)
			root, rest, _ = strings.Cut(result.Stdout, "\n")
			return root, rest, result.Stderr
		}
		root, _, _ := launch()
		equal(n, "root for an install that is not setuid", root, "")

		n.Must(os.Chmod(starter, 0o755|os.ModeSetuid))
		root, rest, _ := launch()
		mentions(n, rest, ","+root+n.Origin+":"+n.Origin+"\n", "4294967295", "allow_other")

		n.Must(os.Truncate(fuseConf, 0))
		root, rest, stderr := launch()
		equal(n, "root without user_allow_other", root, "")
		mentions(n, rest, n.Origin+"\n")
		mentions(n, rest, " "+n.Origin+" fuse.stagefs")
		equal(n, "warnings in "+stderr, strings.Count(stderr, "warning"), 0)
		leftNothing(n)
	})
}

func TestAMountThatAnOutageDetachesComesBackUnlessItsDirectoryWasReplaced(t *testing.T) {
	onNode(t, func(n *node.Node) {
		n.PutBytes("set/inner/file", []byte("old\n"))
		n.StartOrigin(node.Net{"attr_ms": 0})
		j := n.StartJob(script(n, fsType+`mounted() { grep -c fuse.stagefs /proc/self/mounts; }; echo ready
			for round in 1 2; do
				read _; ls "$1/set" >/dev/null 2>&1 || echo "away $round: $(mounted) mounts"
				until test "$(mounted)" = 2; do sleep 0.05; done
				echo "back $round: $(fstype "$1/set/inner") $(cat "$1/set/inner/file")"
			done
			read _; cat "$1/set/inner/file"; sleep 0.5; cat "$1/set/inner/file"`, n.Origin+"/set:ro", n.Origin+"/set/inner")...).Await("ready")
		for _, round := range []string{"1", "2"} {
			n.Network(node.Net{"lookup_errno": int(unix.ENOTCONN)})
			j.Send("\n").Await("away " + round + ": 0 mounts")
			n.Network(node.Net{"lookup_errno": 0})
			j.Await("back " + round + ": fuse.stagefs old")
		}
		n.Must(os.Rename(n.Backing+"/set", n.Backing+"/retired"))
		n.PutBytes("set/inner/file", []byte("new\n"))
		equal(n, "status", j.Send("\n").Await("new\nnew\n").Wait(), 0)
		leftNothing(n)
	})
}
