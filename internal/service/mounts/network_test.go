package mounts

import (
	"slices"
	"testing"
)

func TestNetworkMountsLeaveOutLocalHiddenAndUntriggeredOnes(t *testing.T) {
	table := tableOf(t, `1 0 8:1 / / rw - ext4 root rw
2 1 0:2 / /scratch rw - lustre mds:/s rw
3 1 0:3 / /home rw - autofs auto.home rw
4 3 0:4 / /home/me rw - nfs4 server:/me rw
5 1 0:5 / /hidden rw - gpfs g rw
6 5 0:6 / /hidden rw - tmpfs t rw
7 1 0:7 / /cached rw - nfs server:/c rw
8 7 0:8 / /cached rw - fuse.stagefs cache rw
9 1 0:9 / /image rw - fuse.squashfuse_ll i rw
10 1 0:10 / /cvmfs/repo rw - fuse cvmfs2 rw
11 1 0:11 / /lab rw - fuse.sshfs me@lab: rw
12 1 0:12 / /usb rw - fuseblk /dev/sdb1 rw
`)
	var points []string
	for _, m := range table.Network() {
		points = append(points, m.Point)
	}
	if want := []string{"/home/me", "/lab", "/scratch"}; !slices.Equal(points, want) {
		t.Errorf("got %q, want %q", points, want)
	}
}
