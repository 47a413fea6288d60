package origin

import (
	"slices"

	"github.com/moby/sys/mountinfo"
	"golang.org/x/sys/unix"
)

// IsSSHFS reports whether the origin is on sshfs, which differs from other clients in three ways.
//
//   - It gives the mtime as the ctime, and numbers inodes by their paths. A file that is rewritten or
//     replaced, and then has its old size and mtime, looks just as it did.
//   - After it has reconnected, every descriptor from before gives EIO for good.
//   - Setting the times of a symbolic link sets those of its target.
func (o *Origin) IsSSHFS() bool { return o.sshfs }

// isOnSSHFS asks only the kernel. The origin may be covered by a mount of ours.
func isOnSSHFS(config Config) bool {
	if config.Type != unix.FUSE_SUPER_MAGIC {
		return false
	}
	device := deviceOf(config.Root)
	filter := mountinfo.FSTypeFilter("fuse.sshfs")
	all, _ := mountinfo.GetMounts(filter)
	return slices.ContainsFunc(all, func(m *mountinfo.Info) bool {
		if device == 0 {
			return holds(m, config.Path)
		}
		return device == uint32(unix.Mkdev(uint32(m.Major), uint32(m.Minor)))
	})
}
