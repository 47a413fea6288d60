package mounts

import (
	"fmt"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/moby/sys/mountinfo"
)

const (
	subtype = "stagefs"
	fsType  = "fuse." + subtype
)

// Info is one line of the mount table.
type Info struct {
	Point  string
	Root   string // the directory of the file system that shows at Point: "/" but for a bind mount
	Type   string
	Source string // for stagefs, the cache directory
	Device string // "major:minor"
	Owner  uint32 // for FUSE, the user who mounted it
	// AllowsOther says that a FUSE mount lets other users in, and so root.
	AllowsOther bool
	NoExec      bool

	id, parent int
}

// IsStagefs tells our mounts from others.
func (m Info) IsStagefs() bool { return m.Type == fsType }

// IsOverlay tells the overlays of --stage-out, which read through a stagefs mount, from other mounts.
func (m Info) IsOverlay() bool { return m.Type == overlayType && m.Source == subtype }

// IsOurs is true for both kinds.
func (m Info) IsOurs() bool { return m.IsStagefs() || m.IsOverlay() }

// InMemory says whether the file system keeps its files in RAM.
func (m Info) InMemory() bool {
	return slices.Contains([]string{"tmpfs", "ramfs", "rootfs", "devtmpfs", "hugetlbfs"}, m.Type)
}

// Remote says whether the file system is network storage or FUSE.
func (m Info) Remote() bool {
	kind, _, _ := strings.Cut(m.Type, ".")
	return slices.Contains([]string{
		"9p", "afs", "beegfs", "ceph", "cifs", "dvs", "fuse", "fuseblk", "gfs2", "gpfs", "lustre",
		"nfs", "nfs4", "ocfs2", "panfs", "pvfs2", "smb3", "virtiofs", "wekafs",
	}, kind)
}

// Table is the calling thread's mounts at one moment.
type Table struct {
	all      []Info
	children map[int][]Info
}

// outside stands for the parent of mounts whose real parent is above our root directory.
const outside = -1

// Read takes a snapshot of the mount table.
func Read() (Table, error) {
	lines, err := mountinfo.GetMounts(nil)
	if err != nil {
		return Table{}, fmt.Errorf("read the mount table: %w", err)
	}
	return newTable(lines), nil
}

func newTable(lines []*mountinfo.Info) Table {
	listed := make(map[int]bool, len(lines))
	for _, line := range lines {
		listed[line.ID] = true
	}
	table := Table{children: map[int][]Info{}}
	for _, line := range lines {
		m := Info{
			Point: line.Mountpoint, Root: line.Root, Type: line.FSType, Source: line.Source,
			Device: fmt.Sprint(line.Major, ":", line.Minor), Owner: owner(line.VFSOptions),
			AllowsOther: slices.Contains(strings.Split(line.VFSOptions, ","), "allow_other"),
			NoExec:      slices.Contains(strings.Split(line.Options, ","), "noexec"),
			id:          line.ID, parent: line.Parent,
		}
		if m.parent == m.id || !listed[m.parent] {
			m.parent = outside
		}
		table.all = append(table.all, m)
		table.children[m.parent] = append(table.children[m.parent], m)
	}
	return table
}

func owner(options string) uint32 {
	for option := range strings.SplitSeq(options, ",") {
		if value, ok := strings.CutPrefix(option, "user_id="); ok {
			uid, _ := strconv.ParseUint(value, 10, 32)
			return uint32(uid)
		}
	}
	return 0
}

// List is [Table.Stagefs] on a new snapshot.
func List() ([]Info, error) {
	table, err := Read()
	return table.Stagefs(), err
}

// Stagefs returns the stagefs mounts, oldest first, those hidden under another mount included.
func (t Table) Stagefs() []Info {
	return slices.DeleteFunc(slices.Clone(t.all), func(m Info) bool { return !m.IsStagefs() })
}

// Ours is Stagefs with our overlays too.
func (t Table) Ours() []Info {
	return slices.DeleteFunc(slices.Clone(t.all), func(m Info) bool { return !m.IsOurs() })
}

// Has tells whether that file system is mounted on point, even under another mount.
func (t Table) Has(point, device string) bool {
	return slices.ContainsFunc(t.all, func(m Info) bool { return m.Point == point && m.Device == device })
}

// Outermost returns the mounts at or under dir that lie inside no other of those.
func (t Table) Outermost(dir string) []Info {
	return slices.DeleteFunc(slices.Clone(t.all), func(m Info) bool {
		return !Within(m.Point, dir) || Within(t.Holder(filepath.Dir(m.Point)).Point, dir)
	})
}

// Holder returns the mount, of any type, that holds a clean absolute path without symbolic
// links. The path need not exist.
func (t Table) Holder(path string) Info {
	holder := Info{id: outside}
	for {
		// Of two mounts on the way to path, the one nearer the root hides the other.
		var next *Info
		for i, child := range t.children[holder.id] {
			if Within(path, child.Point) && (next == nil || len(child.Point) <= len(next.Point)) {
				next = &t.children[holder.id][i]
			}
		}
		if next == nil {
			return holder
		}
		holder = *next
	}
}

// Within says whether path is dir or lies under it. Both are clean and absolute.
func Within(path, dir string) bool {
	rest, ok := strings.CutPrefix(path, dir)
	return ok && (rest == "" || rest[0] == '/' || dir == "/")
}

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
