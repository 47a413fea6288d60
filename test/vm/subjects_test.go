//go:build vm

package vm

import (
	"crypto/rand"
	"os/exec"
	"syscall"
	"testing"
)

// otherProgram is the guest's name for the file that OTHER_STAGEFS named when "run" built the guest.
const otherProgram = "stagefs-other"

// A subject is what stands between a program and its NFS client.
type subject struct {
	name    string
	program string // empty for the bare client
}

// subjects lists the bare client, this tree's stagefs, and the other stagefs if the guest has one.
func subjects() []subject {
	all := []subject{{name: "bare"}, {name: "stagefs", program: "stagefs"}}
	if _, err := exec.LookPath(otherProgram); err == nil {
		all = append(all, subject{name: "other", program: otherProgram})
	}
	return all
}

// newExport makes an empty directory on the server, which no client has mounted yet.
func newExport(t testing.TB) *guest {
	g := &guest{TB: t, truth: "/export/" + rand.Text()[:8]}
	g.sh(root, "mkdir -m 777 $TRUTH")
	return g
}

// addClient mounts the server's directory as one more node would, for the given user, and returns
// where that user finds it. The option nosharecache gives each client pages and attributes of its own.
// The version is 3, because the server would take two version 4 mounts of one kernel for one client,
// and would not recall the delegations of one when the other writes.
func (g *guest) addClient(s subject, uid uint32) string {
	local := "/local/" + rand.Text()[:8]
	nfs := local + "/nfs"
	g.sh(root, "mkdir -m 1777 %s; mkdir %s", local, nfs)
	g.sh(root, "mount.nfs 127.0.0.1:%s %s -o hard,vers=3,nosharecache", g.truth, nfs)
	g.Cleanup(func() {
		g.eventually("NFS can be unmounted", func() bool { return syscall.Unmount(nfs, 0) == nil })
	})
	if s.program == "" {
		return nfs
	}
	mount := local + "/mnt"
	stagefs := "STAGEFS_CACHE_DIR=" + local + "/cache " + s.program
	g.sh(uid, "mkdir %s; %s mount %s %[1]s", mount, stagefs, nfs)
	g.Cleanup(func() { g.sh(uid, "%s unmount %s", stagefs, mount) })
	return mount
}
