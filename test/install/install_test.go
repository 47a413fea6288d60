//go:build install

// Package install_test installs stagefs outside the checkout in each way, and uses it as a plain user.
package install_test

import (
	"debug/elf"
	"os"
	"path/filepath"
	"regexp"
	"runtime"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"stagefs/test/node"
)

func TestMain(m *testing.M) { node.Main(m) }

func artifact(n *node.Node, pattern string) string {
	paths, _ := filepath.Glob(filepath.Join(checkout(n), "dist", pattern))
	if len(paths) != 1 {
		n.T().Fatalf("dist/%s matches %v; run `make test-install`", pattern, paths)
	}
	return paths[0]
}

func checkout(n *node.Node) string {
	path, err := filepath.Abs("../..")
	n.Must(err)
	return path
}

// caches runs two jobs as a plain user. The second must get the right bytes without the origin's help.
func caches(n *node.Node, program string) {
	n.T().Helper()
	n.Dataset("train", 4, 3*node.MiB)
	n.Settle()
	want := n.Sh(n.Backing, "cat train/* | cksum")
	for _, cold := range []bool{true, false} {
		var got string
		fetched := n.Fetched(func() {
			got = n.As(node.User).Exec(program, "run", n.Origin+":ro", "--", "sh", "-c", `cat "$0"/train/* | cksum`, n.Origin).Stdout
		})
		if got != want || (fetched > 0) != cold {
			n.T().Errorf("cold: %v; the job read %q, want %q, and fetched %d bytes", cold, got, want, fetched)
		}
	}
	n.WaitForNoProcesses()
	n.Must(os.RemoveAll(n.Cache))
}

// complete checks what is installed beside the program.
func complete(n *node.Node, prefix string) {
	n.T().Helper()
	user := n.As(node.User)
	user.Sh(prefix, `test -x share/stagefs/hooks/slurm/prolog; test -x share/stagefs/hooks/pbs/epilogue
		grep -q '^x /var/tmp/stagefs-0' lib/tmpfiles.d/stagefs.conf; grep -q 'Apache License' share/doc/stagefs/LICENSE
		test -s share/zsh/*/_stagefs; test -s share/fish/vendor_completions.d/stagefs.fish
		bash -ec '. share/bash-completion/completions/stagefs; complete -p stagefs'`)
	if page := user.Exec("man", "-M", prefix+"/share/man", "stagefs-run").Stdout; !strings.Contains(page, "*.pt *.pth") {
		n.T().Errorf("the man page lacks the default patterns:\n%s", page)
	}
}

func TestTheDebCachesForAPlainUserAndIsRemovedWhole(t *testing.T) {
	node.Run(t, func(n *node.Node) {
		root := n.Folder("root")
		n.Sh(root, "mkdir -p var/lib/dpkg; touch var/lib/dpkg/status")
		dpkg := []string{"--root=" + root, "--log=" + filepath.Join(n.Root, "dpkg.log"), "--path-include=*"}
		n.Exec("dpkg", append(dpkg, "--install", artifact(n, "*_"+runtime.GOARCH+".deb"))...)
		complete(n, root+"/usr")
		caches(n, root+"/usr/bin/stagefs")
		n.Sh(root, "test -s etc/stagefs.toml")
		n.Exec("dpkg", append(dpkg, "--purge", "stagefs")...)
		if left := n.Sh(root, "find . -name '*stagefs*'"); left != "" {
			t.Errorf("left after a purge:\n%s", left)
		}
	})
}

func TestTheTarballAndTheRPMsFilesCacheForAPlainUser(t *testing.T) {
	node.Run(t, func(n *node.Node) {
		tarball, rpm := n.Folder("tarball"), n.Folder("rpm")
		n.Exec("tar", "-xf", artifact(n, "*-"+runtime.GOARCH+".tar.gz"), "-C", tarball, "--strip-components=1")
		machine := map[string]string{"amd64": "x86_64", "arm64": "aarch64"}[runtime.GOARCH]
		n.Exec("bsdtar", "-xf", artifact(n, "*."+machine+".rpm"), "-C", rpm)
		for _, prefix := range []string{tarball, rpm + "/usr"} {
			complete(n, prefix)
			caches(n, prefix+"/bin/stagefs")
		}
	})
}

func TestEachTarballHoldsAStaticProgramForItsMachine(t *testing.T) {
	node.Run(t, func(n *node.Node) {
		for arch, machine := range map[string]elf.Machine{"amd64": elf.EM_X86_64, "arm64": elf.EM_AARCH64} {
			n.Exec("tar", "-xf", artifact(n, "*-"+arch+".tar.gz"), "-C", n.Folder(arch), "--strip-components=1")
			program, err := elf.Open(filepath.Join(n.Folder(arch), "bin/stagefs"))
			n.Must(err)
			if program.Machine != machine || slices.ContainsFunc(program.Progs, func(p *elf.Prog) bool { return p.Type == elf.PT_INTERP }) {
				t.Errorf("the %s program is for %v, or needs a loader", arch, program.Machine)
			}
		}
	})
}

func TestAPlainUserInstallsFromACloneAsTheReadmeSays(t *testing.T) {
	node.RunFor(t, 15*time.Minute, func(n *node.Node) {
		user, home := n.As(node.User), os.Getenv("HOME")
		n.Sh(n.Root, `git clone -q --bare --no-local "$1" stagefs.git; chown -R "$2" stagefs.git`, checkout(n), "2:2")
		// The sandbox has no network, so the user borrows the modules that are here already.
		modules := n.Folder("modules")
		n.Must(unix.Mount(os.Getenv("GOMODCACHE"), modules, "", unix.MS_BIND, ""))
		n.Must(unix.Mount("", modules, "", unix.MS_BIND|unix.MS_REMOUNT|unix.MS_RDONLY, ""))
		install := regexp.MustCompile(`(?m)^make install.*`).Find(n.Read(filepath.Join(checkout(n), "README.md")))
		user.Sh(home, `export GOMODCACHE="$1" GOPROXY=off GOFLAGS=-trimpath CGO_ENABLED=0; unset GOPATH GOBIN GOCACHE MAKEFLAGS
			git clone -q "file://$2" stagefs; cd stagefs
			`+string(install)+`
			go install ./cmd/stagefs
			cd; rm -rf stagefs`, modules, filepath.Join(n.Root, "stagefs.git"))
		complete(n, home+"/.local")
		caches(n, home+"/.local/bin/stagefs")
		caches(n, home+"/go/bin/stagefs")
	})
}
