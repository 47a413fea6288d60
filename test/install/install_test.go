//go:build install

// Package install_test installs stagefs outside the checkout in each way, and uses it as a plain user.
package install_test

import (
	"debug/buildinfo"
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

// unpack returns the prefix that a tarball holds.
func unpack(n *node.Node, arch string) string {
	prefix := n.UserDir(arch)
	n.Exec("tar", "-xf", artifact(n, "*-"+arch+".tar.gz"), "-C", prefix, "--strip-components=1")
	return prefix
}

// digests prints the checksum of each file of the dataset in the directory $1.
const digests = `(cd "$1"; sha256sum train/*)`

// fetchesOnce calls job twice, and wants what digests prints from both. The first must fetch the
// dataset once. The second starts when nothing is left of the first but the cache, and must fetch nothing.
func fetchesOnce(n *node.Node, job func() string) {
	n.T().Helper()
	const files, size = 4, 3 * node.MiB
	n.Dataset("train", files, size)
	n.Settle()
	want := n.Sh(n.Root, digests, n.Backing)
	for pass, wantFetched := range []int64{files * size, 0} {
		var got string
		fetched := n.Fetched(func() {
			got = job()
			n.WaitForNoProcesses()
		})
		if got != want || fetched != wantFetched {
			n.T().Errorf("job %d fetched %d bytes, want %d. It read\n%swant\n%s", pass+1, fetched, wantFetched, got, want)
		}
	}
	n.Must(os.RemoveAll(n.Cache))
}

// caches shows that `stagefs run` caches a dataset for a plain user.
func caches(n *node.Node, program string) {
	n.T().Helper()
	fetchesOnce(n, func() string {
		return n.As(node.User).Exec(program, "run", n.Origin+":ro", "--", "sh", "-ec", digests, "job", n.Origin).Stdout
	})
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

// expectNotices checks that a release has the licence of every module that its program was linked with.
func expectNotices(n *node.Node, prefix string) {
	n.T().Helper()
	program, err := buildinfo.ReadFile(prefix + "/bin/stagefs")
	n.Must(err)
	wanted := []string{"The Go standard library", "Mozilla Public License"}
	for _, module := range program.Deps {
		wanted = append(wanted, module.Path+" "+module.Version+":")
	}
	notices := string(n.Read(prefix + "/share/doc/stagefs/THIRD-PARTY-NOTICES"))
	for _, text := range wanted {
		if !strings.Contains(notices, text) {
			n.T().Errorf("the third-party notices lack %q", text)
		}
	}
}

func expectRemoved(n *node.Node, root string) {
	n.T().Helper()
	if left := n.Sh(root, "find . -name '*stagefs*'"); left != "" {
		n.T().Errorf("the package has left:\n%s", left)
	}
}

func TestTheDebCachesForAPlainUserAndIsRemovedWhole(t *testing.T) {
	node.Run(t, func(n *node.Node) {
		root := n.UserDir("root")
		n.Sh(root, "mkdir -p var/lib/dpkg; touch var/lib/dpkg/status")
		dpkg := []string{"--root=" + root, "--log=" + filepath.Join(n.Root, "dpkg.log"), "--path-include=*"}
		n.Exec("dpkg", append(dpkg, "--install", artifact(n, "*_"+runtime.GOARCH+".deb"))...)
		complete(n, root+"/usr")
		expectNotices(n, root+"/usr")
		caches(n, root+"/usr/bin/stagefs")
		n.Sh(root, "test -s etc/stagefs.toml")
		n.Exec("dpkg", append(dpkg, "--purge", "stagefs")...)
		expectRemoved(n, root)
	})
}

func TestTheRPMCachesForAPlainUserAndIsRemovedWhole(t *testing.T) {
	node.Run(t, func(n *node.Node) {
		root := n.UserDir("root")
		rpm := func(args ...string) string {
			return n.Exec("rpm", append([]string{"--root=" + root, "--dbpath=/var/lib/rpm"}, args...)...).Stdout
		}
		machine := map[string]string{"amd64": "x86_64", "arm64": "aarch64"}[runtime.GOARCH]
		rpm("--install", artifact(n, "*."+machine+".rpm"))
		rpm("--verify", "stagefs")
		for kind, want := range map[string]string{"config": "/etc/stagefs.toml", "license": "/LICENSE"} {
			if got := rpm("--query", "--"+kind+"files", "stagefs"); !strings.Contains(got, want) {
				t.Errorf("the %s files are %q", kind, got)
			}
		}
		complete(n, root+"/usr")
		expectNotices(n, root+"/usr")
		caches(n, root+"/usr/bin/stagefs")
		rpm("--erase", "stagefs")
		expectRemoved(n, root)
	})
}

func TestTheTarballCachesForAPlainUser(t *testing.T) {
	node.Run(t, func(n *node.Node) {
		prefix := unpack(n, runtime.GOARCH)
		complete(n, prefix)
		expectNotices(n, prefix)
		caches(n, prefix+"/bin/stagefs")
	})
}

// QEMU cannot emulate the subreaper that `stagefs run` needs, so this uses `stagefs mount`.
func TestTheArm64ProgramCachesUnderQEMU(t *testing.T) {
	node.Run(t, func(n *node.Node) {
		// stagefs starts itself, so the kernel has to know the emulator. From Linux 6.7 on, a user
		// namespace can be told of one without touching the machine.
		const private = "mount -t binfmt_misc none /proc/sys/fs/binfmt_misc"
		unshare := []string{"--user", "--map-root-user", "--mount", "sh", "-ec"}
		if runtime.GOARCH == "arm64" || n.Try("unshare", append(unshare, private)...).Code != 0 {
			t.Skip("needs another architecture than arm64, and Linux 6.7")
		}
		program := unpack(n, "arm64") + "/bin/stagefs"
		script := private + `
			cat /usr/lib/binfmt.d/qemu-aarch64.conf >/proc/sys/fs/binfmt_misc/register
			"$0" mount "$2:ro" "$1"; ` + digests + `; "$0" unmount "$1"`
		fetchesOnce(n, func() string { return n.Exec("unshare", append(unshare, script, program, n.Mnt, n.Origin)...).Stdout })
	})
}

func TestEachTarballHoldsAStaticProgramForItsMachine(t *testing.T) {
	node.Run(t, func(n *node.Node) {
		for arch, machine := range map[string]elf.Machine{"amd64": elf.EM_X86_64, "arm64": elf.EM_AARCH64} {
			program, err := elf.Open(unpack(n, arch) + "/bin/stagefs")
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
		modules := n.UserDir("modules")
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
