package mounts

import (
	"slices"
	"strings"
)

// localTypes pass for remote in [Info.Remote], but keep their data on this node or have none.
// Any other FUSE file system is taken for a network one, since new ones appear all the time.
var localTypes = []string{
	fsType, "fuseblk", "fuse.apptainer", "fuse.archivemount", "fuse.bindfs", "fuse.cvmfs2", "fuse.encfs", "fuse.ext4",
	"fuse.fuse-overlayfs", "fuse.fuse2fs", "fuse.gocryptfs", "fuse.gvfsd-fuse", "fuse.lxcfs", "fuse.mergerfs", "fuse.portal",
	"fuse.snapfuse", "fuse.squashfuse", "fuse.squashfuse_ll", "fuse.unionfs", "fuse.xwmfs",
}

// Network returns the mounts of network storage that no other mount hides, sorted by path. It
// touches none of them, so some may be hung, closed to this user, or a single file. An automount
// that has not been triggered is not among them.
func (t Table) Network() (found []Info) {
	for _, m := range t.all {
		if m.isNetwork() && t.Holder(m.Point) == m {
			found = append(found, m)
		}
	}
	slices.SortFunc(found, func(a, b Info) int { return strings.Compare(a.Point, b.Point) })
	return found
}

func (m Info) isNetwork() bool {
	hasOwnCache := m.Type == "fuse" && m.Source == "cvmfs2"
	isDevice := m.Type == "fuse" && strings.HasPrefix(m.Source, "/dev/") && m.Source != devicePath
	return m.Remote() && !slices.Contains(localTypes, m.Type) && !hasOwnCache && !isDevice
}
