package stagein

import (
	"io"
	"os"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"stagefs/test/node"
)

// putTrees makes the directory train and the archive a.tar. Each has the file f, which says which it is.
func (s site) putTrees() {
	s.change(`mkdir -p train/sub packed/sub; echo directory >train/f; echo archive >packed/f; tar -C packed -cf a.tar .; rm -r packed`)
	s.Settle()
}

// bothTrees is the flags for those, with the archive at data.
func (s site) bothTrees(more ...string) []string {
	return append([]string{s.tree("train"), s.archive("a.tar", "data")}, more...)
}

// readBoth prints both files, and fails unless they are local and read-only.
const readBoth = `for dir in train data; do cd "$STAGEFS_ROOT$1/$dir"; cat f; case $(stat -fc %T .) in fuse*) exit 9; esac
	if touch new 2>/dev/null || (echo >>f) 2>/dev/null; then exit 8; fi; done; `

const bothFiles = "directory\narchive\n"

func TestEveryFormIsLocalAndReadOnlyWithNoFUSE(t *testing.T) {
	for name, form := range map[string]struct {
		uid  int
		flag string
	}{
		"in place": {node.User, "--no-namespace=false"}, "under a root": {node.User, "--no-namespace"},
		"root's in place": {0, "--no-namespace=false"}, "root's under a root": {0, "--no-namespace"},
	} {
		t.Run(name, func(t *testing.T) {
			onSite(t, func(s site) {
				s.putTrees()
				s.WrapHelper("exit 1")
				s.Must(unix.Mount("/dev/null", "/dev/fuse", "", unix.MS_BIND, ""))
				s = site{s.As(form.uid)}
				s.says(s.Stagefs(append([]string{"prefetch", form.flag}, s.bothTrees()...)...).Stdout, "/train: staged in", "/a.tar at")
				s.CheckLists(s.Backing, "a.tar", "train")
				s.fetchesAtMost(0, "the job after a prefetch", func() {
					result := s.run(readBoth+`! pgrep -f '^stagefs (daemon|server)'`, s.bothTrees(form.flag)...)
					s.is(result.Stdout, bothFiles)
					s.says(result.Stderr, "/train: staged in", "/a.tar at ", s.Origin+"/data: staged in", "checked")
					s.omits(result.Stderr, "warning")
				})
				if s.Exists(s.Backing+"/data") != strings.HasSuffix(name, "in place") {
					t.Error("the archive's directory is to be made only where it is needed")
				}
				s.leftNothing()
			})
		})
	}
}

func TestARefusedNamespaceCostsNoSecondCopy(t *testing.T) {
	for _, denied := range []string{"namespaces", "binds"} {
		t.Run(denied, func(t *testing.T) {
			onSite(t, func(s site) {
				s.putTrees()
				s.Put("train/large", 16*node.MiB)
				s.Settle()
				s.Network(node.Net{"link_mbs": 40})
				restricted := func(text string) node.Result {
					return s.Finish(s.As(0).Child("restrict", append([]string{denied, "stagefs"}, s.script(text, s.bothTrees()...)...)...))
				}
				s.fetchesAtMost(20*node.MiB, "16 MiB", func() {
					result := restricted(readBoth)
					s.is(result.Stdout, bothFiles)
					s.says(result.Stderr, "warning", "$STAGEFS_ROOT")
				})
				s.change("mkdir data")
				result := restricted(`echo started; ls "$1/data"`)
				s.is(result.Stdout, "")
				s.says(result.Stderr, "empty", "--no-namespace")
				s.leftNothing()
			})
		})
	}
}

func TestTheCommandAndItsDirectoryMayBeInATree(t *testing.T) {
	onSite(t, func(s site) {
		s.Must(unix.Mount("disk", s.Disk, "tmpfs", unix.MS_NOSUID|unix.MS_NOATIME, "mode=1777"))
		s.setenv("STAGEFS_CACHE_SIZE=64M", "PATH="+s.Origin+"/env/bin:"+os.Getenv("PATH"))
		s.change(`mkdir -p made/bin; printf '#!/bin/sh\nstat -fc %%T . "$0"' >made/bin/tool; chmod +x made/bin/tool
			tar -C made -cf env.tar .; mkdir env`)
		s.Settle()
		s.is(s.Sh(s.Origin+"/env", `stagefs run --stage-in ../env.tar=. -- tool`), "tmpfs\ntmpfs\n")
		s.is(s.Sh(s.Origin+"/made/bin", `stagefs run --stage-in .. -- ./tool`), "tmpfs\ntmpfs\n")

		s.Must(unix.Mount("", s.Disk, "", unix.MS_REMOUNT|unix.MS_BIND|unix.MS_NOEXEC, ""))
		result := s.run(`"$1/made/bin/tool"; test -e "$1/env/bin/tool"`, s.tree("made"), s.archive("env.tar", "env"))
		s.says(result.Stdout, "fuse")
		s.says(result.Stderr, "noexec", ":static", "env.tar\" can be run")
	})
}

func TestTreesNestWithOriginsOutputsAndEachOther(t *testing.T) {
	onSite(t, func(s site) {
		s.putTrees()
		s.HideMachinesNetworkMounts()
		s.run(readBoth+`echo x >"$1/beside"; stagefs evict "$1" || :; `+readBoth, s.bothTrees(s.Origin)...)
		s.run(readBoth, s.bothTrees("--auto")...)
		s.run(readBoth, s.bothTrees("--stage-out", s.Origin)...)

		s.run(readBoth+`echo x >"$1/train/sub/through"`, s.bothTrees(s.Origin, s.Origin+"/train/sub")...)
		s.run(readBoth+`echo x >"$1/train/out/result"`, s.bothTrees("--stage-out", s.Origin+"/train/out")...)
		s.CheckHolds(s.Backing+"/train/sub/through", "x\n")
		s.CheckHolds(s.Backing+"/train/out/result", "x\n")

		inner := s.run(`cd "$1"; cat train/made/f data/sub/f train/sub/through`,
			s.bothTrees(s.archive("a.tar", "train/made"), s.archive("a.tar", "data/sub"), s.tree("train/sub"))...)
		s.is(inner.Stdout, "archive\narchive\nx\n")
		s.refuses(s.bothTrees(s.archive("a.tar", "data/none")), "no such directory")

		s.Must(os.Chmod("/run/fuse", 0o600)) // The sandbox's own /dev/fuse.
		s.run(readBoth+`echo y >"$1/train/sub/through"; echo y >"$1/train/out/result"`,
			s.bothTrees(s.Origin+"/train/sub", "--stage-out", s.Origin+"/train/out")...)
		s.CheckHolds(s.Backing+"/train/sub/through", "y\n")
		s.CheckHolds(s.Backing+"/train/out/result", "y\n")
		s.leftNothing()
	})
}

func TestUnderARootOnlyRootPutsATreeInsideAnOrigin(t *testing.T) {
	onSite(t, func(s site) {
		s.putTrees()
		result := s.run(`cat "$STAGEFS_ROOT$1/train/f"`, s.tree("train"), s.Origin+":ro", "--no-namespace")
		s.is(result.Stdout, "directory\n")
		s.says(result.Stderr, ":static")
		s.refuses(s.bothTrees(s.Origin+":ro", "--no-namespace"), "a.tar", "apart")

		root := site{s.As(0)}
		root.is(root.run(readBoth, s.bothTrees(s.Origin+":ro", "--no-namespace", "--cache-dir", s.Disk+"/root")...).Stdout, bothFiles)
		killed := root.start("echo ready; read _", s.bothTrees("--no-namespace", "--cache-dir", s.Disk+"/root")...).Await("ready")
		s.Must(killed.Cmd.Process.Kill())
		s.leftNothing()
	})
}

func TestARunInsideARunKeepsItsTrees(t *testing.T) {
	onSite(t, func(s site) {
		s.putTrees()
		s.setenv("READ="+readBoth, "STAGEFS_STAGE_IN="+s.Origin+"/train")
		for _, forms := range [][2]string{{"false", "false"}, {"true", "true"}, {"true", "false"}} {
			result := s.run(`stagefs run --no-namespace=`+forms[1]+` -- sh -ec "$READ" sh "$1"`, s.bothTrees("--no-namespace="+forms[0], "--quiet")...)
			s.is(result.Stdout, bothFiles)
			s.omits(result.Stderr, "fetched")
			s.omits(result.Stderr, "warning")
		}
		s.leftNothing()
	})
}

func TestAnArchiveGetsItsRoomBeforeADirectory(t *testing.T) {
	onSite(t, func(s site) {
		s.Dataset("train", 5, 4*node.MiB)
		s.change("tar -C train -czf a.tar .")
		s.Settle()
		result := s.run(`cd "$1"; diff -r train data`, s.bothTrees("--cache-size=36M")...)
		s.says(result.Stderr, "/train\" is cached as :static", "fit", "/data: staged in")
		s.leftNothing()
	})
}

func TestAContainerSeesTreesAtTheirUsualPaths(t *testing.T) {
	for name, launch := range map[string]string{
		"in place":        `stagefs run "$3" "$4" --`,
		"under a root":    `stagefs run "$3" "$4" --no-namespace --`,
		"under the hooks": `eval "$(stagefs env --job 1)";`,
	} {
		t.Run(name, func(t *testing.T) {
			onSite(t, func(s site) {
				s.putTrees()
				s.hook("prolog", s.bothTrees()...)
				const inside = `for dir in "$0/train" "$0/data" "$STAGEFS_ROOT$0/data"; do cat "$dir/f"; if chmod u+w "$dir/f"; then exit 8; fi; done`
				if name != "under the hooks" { // BINDPATH cannot hold this path.
					s.is(s.Sh("/", launch+` apptainer exec --no-home --no-mount tmp "$2" /bin/sh -ec 'cat "$0/f"; ! chmod u+w "$0/f"' "$1"`,
						s.Origin+"/a,b:c", s.Image(), s.tree("train"), s.archive("a.tar", "a,b:c")), "archive\n")
				}
				for _, dir := range []string{"/", s.Origin, s.Origin + "/train"} {
					s.is(s.Sh(dir, launch+` apptainer exec --no-home --no-mount tmp "$2" /bin/sh -ec '`+inside+`' "$1"`,
						append([]string{s.Origin, s.Image()}, s.bothTrees()...)...), bothFiles+"archive\n")
				}
			})
		})
	}
}

func TestATreeThatTheKernelDropsInAnOutageIsPutBack(t *testing.T) {
	onSite(t, func(s site) {
		s.putTrees()
		j := s.start(`echo ready; read _; test ! -e "$1/data/f"; echo dropped
			until test -e "$1/data/f" && test ! -w "$1/data/f"; do sleep 0.05; done`, s.archive("a.tar", "data")).Await("ready")
		s.Network(node.Net{"errno": int(unix.ENOTCONN)})
		_, err := io.WriteString(j.Input, "\n")
		s.Must(err)
		j.Await("dropped")
		s.Network(node.Net{"errno": 0})
		j.Finish()
	})
}
