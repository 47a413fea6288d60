package unpack

import (
	"context"
	"errors"
	"fmt"
	"os"
	"time"

	"golang.org/x/sys/unix"

	"stagefs/internal/sys/diskfile"
)

const (
	// inlineTarget is the longest target of a symbolic link that ext4 keeps in the inode.
	inlineTarget = 59
	// impossible is a size that no disk has, and sums of a few of which do not overflow.
	impossible = 1 << 60
	// keptBits leaves out setuid and setgid.
	keptBits = 0o1777
)

type kind int

const (
	regular kind = iota
	directory
	symlink
	hardLink
	fifo
	device
)

// member is an entry of an archive of any format.
type member struct {
	kind   kind
	name   string
	target string // of a link
	mode   uint32
	mtime  time.Time

	size   int64
	sparse bool
	// content gives write a regular file's data in ascending order. What it leaves out is a hole.
	content func(size int64, write writeFunc) error
}

type writeFunc func(data []byte, offset int64) error

// tree makes members in a directory.
//
// Directories are opened through os.Root. A member is then made by one name in its open directory,
// with calls that never follow a link. That resolves no path twice, and os.Root could neither make
// a FIFO nor set a link's time.
type tree struct {
	ctx  context.Context
	root *os.Root
	room Room

	top         *dir
	directories map[dentry]*dir
	listed      []*dir // in the archive's order, in which neighbours share an open parent
	open        map[*dir]*os.File

	members      int
	bytes, files int64 // the room taken
	// unmasked has the modes that a new file is known to get whole, in spite of the umask.
	unmasked [keptBits + 1]bool
	devices  map[dentry]bool
}

func newTree(ctx context.Context, root *os.Root, room Room) *tree {
	return &tree{
		ctx: ctx, root: root, room: room, top: &dir{},
		directories: map[dentry]*dir{}, open: map[*dir]*os.File{}, devices: map[dentry]bool{},
	}
}

func (t *tree) warnings() []string {
	if len(t.devices) == 0 {
		return nil
	}
	return []string{fmt.Sprintf("its device files (%d) were left out", len(t.devices))}
}

func (t *tree) take(bytes, files int64) error {
	if bytes == 0 && files == 0 {
		return nil
	}
	t.bytes += bytes
	t.files += files
	return t.room.Take(bytes, files)
}

// expect announces room beyond what has been taken.
func (t *tree) expect(bytes, files int64) error { return t.room.Expect(t.bytes+bytes, t.files+files) }

func (t *tree) add(m member) error {
	if err := t.ctx.Err(); err != nil {
		return err
	}
	t.members++
	if t.members > maxMembers {
		return errTooMany
	}
	t.trimOpen()
	err := t.makeMember(m)
	if err == nil || errors.As(err, new(streamError)) {
		return err
	}
	return fmt.Errorf("member %.200q: %w", m.name, err)
}

func (t *tree) makeMember(m member) error {
	if len(m.target) > maxPath {
		return fmt.Errorf("its target is longer than the limit of %d bytes; leave it out of the archive", maxPath)
	}
	at, err := t.locate(m.name)
	if err != nil {
		return err
	}
	if m.kind == directory {
		return t.describeDirectory(at, m)
	}
	if at.name == "" {
		return errors.New("it has no name; make the archive again")
	}
	m.mode = m.mode&keptBits | unix.S_IRUSR
	switch m.kind {
	case hardLink:
		return t.makeHardLink(at, m.target)
	case device:
		t.devices[at] = true
		return t.remove(at)
	case symlink:
		err = t.makeSymlink(at, m.target)
	case fifo:
		err = t.makeFIFO(at, m.mode)
	default:
		err = t.makeFile(at, m)
	}
	if err != nil {
		return err
	}
	return t.in(at.parent, func(parent int) error { return setTime(parent, at.name, m.mtime) })
}

// create takes room for a name and makes it, in place of any earlier member of that name.
func (t *tree) create(at dentry, bytes, files int64, call func(parent int) error) error {
	if err := t.take(bytes+at.parent.grow(at.name), files); err != nil {
		return err
	}
	if err := t.in(at.parent, call); err != unix.EEXIST {
		return err
	}
	if err := t.remove(at); err != nil {
		return err
	}
	return t.in(at.parent, call)
}

// remove takes away what has a name, if anything does. Like tar, it leaves a directory that has files.
func (t *tree) remove(at dentry) error {
	flags := 0
	if t.directories[at] != nil {
		flags = unix.AT_REMOVEDIR
	}
	switch err := t.in(at.parent, func(parent int) error { return unix.Unlinkat(parent, at.name, flags) }); err {
	case nil, unix.ENOENT:
		delete(t.directories, at)
		return nil
	case unix.ENOTEMPTY, unix.EEXIST:
		return errors.New("it would replace a directory that has files; make the archive anew, without appending")
	default:
		return err
	}
}

func (t *tree) makeFile(at dentry, m member) error {
	if m.size > chunkSize && !m.sparse {
		if err := t.expect(diskfile.WholeBlocks(min(m.size, impossible)), 1); err != nil {
			return err
		}
	}
	var fd int
	err := t.create(at, 0, 1, func(parent int) (err error) {
		fd, err = unix.Openat(parent, at.name, unix.O_WRONLY|unix.O_CREAT|unix.O_EXCL|unix.O_CLOEXEC, m.mode)
		return err
	})
	if err != nil {
		return err
	}
	if err := t.fill(fd, m); err != nil {
		_ = unix.Close(fd)
		return err
	}
	return unix.Close(fd)
}

func (t *tree) fill(fd int, m member) error {
	var covered int64 // the end of the last block that has room
	err := m.content(m.size, func(data []byte, offset int64) error {
		if len(data) == 0 {
			return nil
		}
		start := max(covered, offset-offset%diskfile.BlockSize)
		covered = diskfile.WholeBlocks(offset + int64(len(data)))
		if err := t.take(covered-start, 0); err != nil {
			return err
		}
		return diskfile.WriteAt(fd, data, offset)
	})
	if err != nil {
		return err
	}
	if m.sparse {
		if err := unix.Ftruncate(fd, m.size); err != nil {
			return err
		}
	}
	return t.unmask(fd, m.mode)
}

// unmask gives a new file the bits of its mode that the umask, or a default ACL, took away.
func (t *tree) unmask(fd int, mode uint32) error {
	if t.unmasked[mode] {
		return nil
	}
	var stat unix.Stat_t
	if err := unix.Fstat(fd, &stat); err != nil {
		return err
	}
	if stat.Mode&keptBits == mode {
		t.unmasked[mode] = true
		return nil
	}
	return unix.Fchmod(fd, mode)
}

func (t *tree) makeSymlink(at dentry, target string) error {
	var bytes int64
	if len(target) > inlineTarget {
		bytes = diskfile.BlockSize
	}
	return t.create(at, bytes, 1, func(parent int) error { return unix.Symlinkat(target, parent, at.name) })
}

func (t *tree) makeFIFO(at dentry, mode uint32) error {
	return t.create(at, 0, 1, func(parent int) error {
		if err := unix.Mkfifoat(parent, at.name, mode); err != nil {
			return err
		}
		return unix.Fchmodat(parent, at.name, mode, 0)
	})
}

func (t *tree) makeHardLink(at dentry, target string) error {
	from, err := t.locate(target)
	if err != nil {
		return fmt.Errorf("its target %.200q: %w", target, err)
	}
	if from == at { // tar writes a file that it is given twice as a link to itself.
		err = t.in(at.parent, func(parent int) error {
			return unix.Fstatat(parent, at.name, new(unix.Stat_t), unix.AT_SYMLINK_NOFOLLOW)
		})
	} else {
		err = t.create(at, 0, 0, func(parent int) error {
			return t.in(from.parent, func(source int) error { return unix.Linkat(source, from.name, parent, at.name, 0) })
		})
	}
	switch {
	case err == unix.ENOENT && t.devices[from]:
		t.devices[at] = true
		return t.remove(at)
	case err == unix.ENOENT, err == unix.EPERM && t.directories[from] != nil:
		return fmt.Errorf("it is a hard link to %.200q, which is not an earlier file of the archive; make the archive again", target)
	}
	return err
}

func setTime(parent int, name string, mtime time.Time) error {
	return diskfile.SetMtime(parent, name, unix.Timespec{Sec: mtime.Unix(), Nsec: int64(mtime.Nanosecond())})
}
