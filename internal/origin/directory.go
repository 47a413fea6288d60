package origin

import (
	"fmt"
	"hash/crc32"

	"golang.org/x/sys/unix"

	"stagefs/internal/sys/descriptor"
)

// ErrMoved means that a directory is no longer at its path. It is an [ErrChanged].
var ErrMoved = fmt.Errorf("its directory was renamed or removed: %w", ErrChanged)

// DirectoryID tells a directory from another that has taken its name. The zero value matches any.
type DirectoryID struct {
	dev        uint32
	generation uint32 // zero if it is not known
	ino        uint64
}

// DirectoryID identifies the directory that has these attributes.
func (a Attr) DirectoryID() DirectoryID {
	return DirectoryID{dev: a.Dev, generation: a.Rdev, ino: a.Ino}
}

// MayBe reports whether nothing shows that two directories differ. Numbers from two devices prove
// nothing: an automounter has covered the directory, or the origin has been mounted again.
func (id DirectoryID) MayBe(other DirectoryID) bool {
	if id.dev != other.dev {
		return true
	}
	reused := id.generation != other.generation && id.generation != 0 && other.generation != 0
	return id.ino == other.ino && !reused
}

// check fails unless fd may be that directory. It costs no round trip.
func (id DirectoryID) check(fd int) error {
	if id == (DirectoryID{}) {
		return nil
	}
	found := DirectoryID{}
	var st unix.Statx_t
	if unix.Statx(fd, "", unix.AT_EMPTY_PATH|unix.AT_STATX_DONT_SYNC, unix.STATX_INO, &st) == nil {
		found = DirectoryID{dev: uint32(unix.Mkdev(st.Dev_major, st.Dev_minor)), ino: st.Ino}
		if id.generation != 0 {
			found.generation = generationAt(fd, "")
		}
	} else { // Before Linux 4.11.
		attr, err := fstat(fd)
		if err != nil {
			return err
		}
		found = attr.DirectoryID()
	}
	if !id.MayBe(found) {
		return ErrMoved
	}
	return nil
}

// generationAt is a hash of a file's handle, or zero. An NFS server gives a new file
// the inode number of one that was just removed, but never its handle.
func generationAt(dir int, name string) uint32 {
	// FUSE's handles change whenever the kernel has forgotten the inode.
	const fuseHandleType = 0x81
	handle, _, err := unix.NameToHandleAt(dir, name, unix.AT_EMPTY_PATH)
	if err != nil || handle.Type() == fuseHandleType {
		return 0
	}
	return crc32.ChecksumIEEE(handle.Bytes())
}

// HoldDirectory opens a directory only to keep it within reach, wherever it is moved; see [Path.Below].
// After a remount, calls through it give ErrChanged.
func (o *Origin) HoldDirectory(c Caller, p Path) (*File, error) {
	return call(o, c, operation[*File]{file: p.key(), discard: (*File).Close, run: func(root int, _ bool) (*File, error) {
		n, err := p.open(root, unix.O_PATH|unix.O_DIRECTORY, 0)
		if err != nil {
			return nil, err
		}
		f := o.Known(p.dir.ino, unix.O_RDONLY, nowhere)
		f.cell.Pin()
		f.keep(descriptor.New(n)).Release()
		return f, nil
	}})
}

// nowhere locates a file that cannot be opened again.
func nowhere() (Path, bool) { return Path{}, false }
