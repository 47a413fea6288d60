//go:build vm

package vm

import (
	"bytes"
	"fmt"
	"io"
	"log"
	"os"
	"regexp"
	"syscall"
	"testing"

	"github.com/hanwen/go-fuse/v2/fuse"
)

// These probes ask the kernel, not stagefs, so a test notices when stagefs misjudges what is offered.

// offersOverlay reports whether a plain user may mount an overlay in a user namespace.
func (g *guest) offersOverlay() bool {
	g.Helper()
	const mount = `mount -t overlay -o userxattr,lowerdir=lower,upperdir=upper,workdir=work overlay lower`
	answer := g.sh(owner, `cd $(mktemp -d -p /var/tmp); mkdir lower upper work
		unshare -r -m sh -c 'if %s 2>/dev/null; then echo mounted; else echo refused; fi'`, mount)
	return answer == "mounted"
}

// offersPassthrough reports whether the kernel has that flag in its INIT request.
func (g *guest) offersPassthrough() bool {
	g.Helper()
	point := g.TempDir()
	options := &fuse.MountOptions{DirectMountStrict: true, Logger: log.New(io.Discard, "", 0)}
	server, err := fuse.NewServer(fuse.NewDefaultRawFileSystem(), point, options)
	g.must(err)
	go server.Serve()
	defer func() { g.must(server.Unmount()) }()
	return server.KernelSettings().Flags64()&fuse.CAP_PASSTHROUGH != 0
}

// If a probe broke, or Debian changed a kernel's configuration, the other tests would still pass, and cover less.
func TestEachKernelOffersWhatItWasChosenFor(t *testing.T) {
	chosenFor := map[string]string{
		"5.10": "overlay: false, passthrough: false",
		"6.1":  "overlay: true, passthrough: false",
		"6.12": "overlay: true, passthrough: true",
	}
	g := &guest{TB: t}
	version := g.sh(root, "uname -r | cut -d. -f1,2")
	if got := fmt.Sprintf("overlay: %v, passthrough: %v", g.offersOverlay(), g.offersPassthrough()); got != chosenFor[version] {
		t.Errorf("Linux %s offers %q, want %q", version, got, chosenFor[version])
	}
}

func TestDoctorSaysWhatTheKernelOffers(t *testing.T) {
	for uid, name := range map[uint32]string{owner: "a plain user", root: "root"} {
		t.Run(name, func(t *testing.T) {
			g := &guest{TB: t, cache: fmt.Sprint("/var/tmp/doctor-", uid)}
			report := g.sh(uid, "stagefs doctor")
			for topic, works := range map[string]bool{
				"user namespaces": true,
				"takeover":        true,
				"overlay":         g.offersOverlay(),
				"passthrough":     g.offersPassthrough() && uid == root,
			} {
				if said := regexp.MustCompile(`(?m)^ok +` + topic).MatchString(report); said != works {
					t.Errorf("%s: it works: %v; doctor says so: %v\n%s", topic, works, said, report)
				}
			}
		})
	}
}

// bytesWritten counts what a process has written by any system call, its replies to the kernel included.
func (g *guest) bytesWritten(pid int) (count int) {
	_, err := fmt.Sscan(g.sh(root, `awk '$1 == "wchar:" { print $2 }' /proc/%d/io`, pid), &count)
	g.must(err)
	return count
}

func TestRootsStaticMountIsReadPastItsServerWhereTheKernelCan(t *testing.T) {
	overNFS(t, func(g *guest) {
		const size = 8 * mib
		offered := g.offersPassthrough()
		g.dataset(size)
		g.mounter = root
		g.sh(root, "stagefs mount --read-only --ttl forever $ORIGIN $MOUNT")
		if used := g.status().Mounts[0].Passthrough; used != offered {
			g.Fatalf("the status has passthrough %v, and the kernel %v", used, offered)
		}
		const compare = "cmp $TRUTH/data/shard-00 $MOUNT/data/shard-00; echo 1 >/proc/sys/vm/drop_caches"
		g.sh(root, compare)
		g.eventually("a warm read passes the server if and only if it must", func() bool {
			server := g.serverPID()
			before := g.bytesWritten(server)
			g.sh(root, compare)
			passedThrough := g.bytesWritten(server)-before < size/8
			return passedThrough == offered
		})

		want, err := os.ReadFile(g.truth + "/data/shard-00")
		g.must(err)
		file, err := os.Open(g.mount + "/data/shard-00")
		g.must(err)
		defer file.Close()
		g.replace(syscall.SIGKILL, g.serverPID)
		g.sh(root, compare)
		got, err := io.ReadAll(file)
		g.must(err)
		if !bytes.Equal(got, want) {
			g.Error("a file that was open during a takeover has other bytes")
		}
	})
}

func TestAPlainUsersStaticMountHasNoPassthroughOnAnyKernel(t *testing.T) {
	overNFS(t, func(g *guest) {
		g.dataset(5 * mib)
		g.sh(owner, "stagefs mount --read-only --ttl forever $ORIGIN $MOUNT")
		g.checkDataset()
		g.checkDataset()
		if g.status().Mounts[0].Passthrough {
			g.Error("the status has passthrough")
		}
	})
}
