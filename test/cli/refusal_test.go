package cli

import (
	"os"
	"slices"
	"testing"

	"golang.org/x/sys/unix"

	"stagefs/test/node"
)

func TestBadInputNamesItselfAndLeavesNothing(t *testing.T) {
	asRootAndAsUser(t, func(t *testing.T, n *node.Node) {
		n.PutBytes("sub/file", nil)
		ram, papers := n.UserDir("ram"), n.Disk+"/papers"
		n.Must(unix.Mount("ram", ram, "tmpfs", 0, ""))
		n.Sh(n.Disk, "mkdir papers; echo draft > papers/thesis; touch plain")
		with := func(flag string) []string { return args("mount", n.Origin, n.Mnt, flag) }
		for _, c := range []struct {
			code      int
			arguments []string
			words     []string
		}{
			{1, args("mount", n.Root+"/nowhere", n.Mnt), args("origin", "/nowhere")},
			{1, args("mount", n.Origin+"/sub/file", n.Mnt), args("sub/file", "not a directory")},
			{1, args("mount", n.Origin, "nowhere"), args("mount point", "/nowhere", "mkdir")},
			{1, args("mount", n.Origin, n.Disk+"/plain"), args("/plain", "not a directory")},
			{1, args("mount", n.Origin, n.Origin+"/sub"), args("/sub", "inside the origin")},
			{1, args("mount", n.Origin, "/dev/fd/1", "-f"), args("/dev/fd/1")},
			{2, args("mount", n.Origin, ""), args("mount point is empty")},
			{2, args("mount", n.Origin), args("MOUNTPOINT")},
			{2, with("extra"), args(`"extra"`)},
			{2, with("--cache-sise=1G"), args("--cache-sise")},
			{2, with("--cache-size=lots"), args("--cache-size", "lots")},
			{2, with("--cache-size=0"), args("--cache-size")},
			{2, with("--min-free=120%"), args("--min-free", "120%")},
			{2, with("--ttl=30"), args("--ttl", "30s")},
			{2, with("--timeout=-1s"), args("--timeout", "-1s")},
			{2, with("--atomic=*.{pt"), args("--atomic", "*.{pt")},
			{2, with("--locks=none"), args("--locks", "none")},
			{2, with("--log-level=loud"), args("--log-level", "loud")},
			{2, with("--cache-dir="), args("--cache-dir", "empty")},
			{1, with("--log-file=/nowhere/log"), args("--log-file", "/nowhere/log")},
			{1, with("--cache-dir=" + n.Origin + "/cache"), args("origin/cache", "inside the origin")},
			{1, with("--cache-dir=" + n.Mnt + "/cache"), args(n.Mnt + "/cache")},
			{1, with("--cache-dir=" + ram + "/cache"), args(ram, "tmpfs", "--cache-size")},
			{1, with("--cache-dir=" + papers), args(papers, "thesis")},
			{1, with("--cache-dir=" + n.Disk + "/plain"), args("/plain", "not a directory")},
			{1, args("mount", papers, n.Mnt, "--cache-dir="+n.Origin+"/cache"), args("origin/cache", "network storage")},
			{1, args("clean", "--cache-dir="+papers), args(papers, "thesis")},
			{1, args("status", n.Mnt), args(n.Mnt, "not in a stagefs mount")},
			{1, args("evict", n.Mnt), args(n.Mnt, "not in a stagefs mount")},
			{1, args("prefetch", "--from=nowhere"), args("nowhere")},
			{2, args("prefetch"), args("--from")},
			{2, args("status", "--json", "--watch"), args("--json")},
			{2, args("stauts", "--json"), args("stauts", `"status"`)},
			{2, args("--verbose"), args("--verbose")},
		} {
			expect(n, c.code, c.arguments, c.words...)
			expectNothingLeft(n)
		}
		for dir, want := range map[string][]string{n.Backing: {"sub"}, papers: {"thesis"}, ram: nil, n.Mnt: nil} {
			if got := n.List(dir); !slices.Equal(got, want) {
				t.Errorf("%s holds %q", dir, got)
			}
		}
	})
}

func TestWhatBelongsToAnotherUserIsRefused(t *testing.T) {
	node.Run(t, func(n *node.Node) {
		n.As(node.User).Mount()
		second := n.UserDir("second")
		for _, who := range []*node.Node{n, n.As(node.OtherUser)} {
			expect(who, 1, args("mount", n.Origin, second), n.Cache, "another user")
		}
		expect(n.As(node.OtherUser), 1, args("unmount", n.Mnt), "another user")
		expect(n.As(node.OtherUser), 1, args("status", n.Mnt), "another user")
		expect(n.As(node.OtherUser), 0, args("status"), "Nothing is mounted")
		expect(n, 0, args("status"), n.Mnt)
		n.Unmount()
		expectNothingLeft(n)
	})
}

func TestAMountPointThatTheUserMayNotWriteIsNamed(t *testing.T) {
	node.Run(t, func(n *node.Node) {
		user := n.As(node.User)
		n.Must(os.Chown(n.Mnt, 0, 0))
		expect(user, 1, args("mount", n.Origin, n.Mnt), n.Mnt, "write access")
		expectNothingLeft(n)
	})
}

func TestAMountPointOnAFileSystemThatTheHelperForbidsHasAFix(t *testing.T) {
	node.Run(t, func(n *node.Node) {
		n.WrapHelper(`echo "fusermount3: mounting over filesystem type 0x19830326 is forbidden" >&2; exit 1`)
		expect(n.As(node.User), 1, args("mount", n.Origin, n.Mnt), "forbidden", "on a local disk")
		expectNothingLeft(n)
	})
}

func TestMountGivesUpOnAHungOrigin(t *testing.T) {
	node.Run(t, func(n *node.Node) {
		n.Network(node.Net{"stall": 1})
		expect(n, 1, args("mount", n.Origin, n.Mnt, "--timeout=1s"), n.Origin, "no answer")
		n.Network(node.Net{"stall": 0})
		expectNothingLeft(n)
	})
}

func TestSettingsComeFromTheConfigFileAndTheEnvironment(t *testing.T) {
	node.Run(t, func(n *node.Node) {
		n.Sh(n.Root, `mkdir -p ~/.config; printf '\357\273\277# mine\r\ncache-size = "48 MiB"\r\nread_only = false\r\n' > ~/.config/stagefs.toml`)
		n.Sh(n.Root, `STAGEFS_READ_ONLY=1 stagefs mount "$1" "$2"`, n.Origin, n.Mnt)
		if limit := n.Status().Cache.LimitBytes; limit != 48*node.MiB || !n.MountStatus().ReadOnly {
			t.Errorf("the limit is %d, and the mount is %+v", limit, n.MountStatus())
		}
		n.Sh(n.Root, `echo 'colour = true' >> ~/.config/stagefs.toml`)
		expect(n, 2, args("mount", n.Origin, n.UserDir("second")), `"colour"`, ".config/stagefs.toml")
		n.Unmount()
	})
}
