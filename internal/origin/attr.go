package origin

import (
	"errors"
	"math"

	"golang.org/x/sys/unix"

	"stagefs/internal/sys/descriptor"
)

// Attr is what stat says, kept small because there is one for every known file.
type Attr struct {
	Ino                 uint64
	Size, Blocks        int64
	Atime, Mtime, Ctime int64 // nanoseconds since 1970
	Mode                uint16
	// GroupEntry has the rwx bits that no ACL keeps from the file's group, or zero if that is not known.
	// With an ACL, the group's bits in Mode are only a mask.
	GroupEntry uint16
	Nlink      uint32
	UID, GID   uint32
	Dev        uint32
	Rdev       uint32 // for a directory, its generation; see [DirectoryID]
}

// Kind is the S_IFMT part of the mode.
func (a Attr) Kind() uint32 { return uint32(a.Mode) & unix.S_IFMT }

// IsDir reports whether it is a directory.
func (a Attr) IsDir() bool { return a.Kind() == unix.S_IFDIR }

// IsRegular reports whether it is a regular file.
func (a Attr) IsRegular() bool { return a.Kind() == unix.S_IFREG }

// MayBeOnTape reports whether a file has next to no blocks, as one has that HSM has released.
// Reading it would start a recall. Tiny files may lie in their inode, and rightly have none.
func (a Attr) MayBeOnTape() bool {
	const inInode = 4096
	return a.Size > inInode && a.Blocks*512 < a.Size/8
}

// SameFile leaves Dev out, because that changes when the origin is mounted again.
func (a Attr) SameFile(b Attr) bool { return a.Ino == b.Ino && a.Kind() == b.Kind() }

// SameVersion reports whether nothing shows a change between a and b.
func (a Attr) SameVersion(b Attr) bool {
	return a.SameFile(b) && a.Size == b.Size && a.Mtime == b.Mtime && a.Ctime == b.Ctime
}

func fstat(fd int) (Attr, error) { return statAt(fd, "") }

func statAt(dir int, name string) (Attr, error) {
	var st unix.Stat_t
	if err := unix.Fstatat(dir, name, &st, unix.AT_EMPTY_PATH|unix.AT_SYMLINK_NOFOLLOW); err != nil {
		return Attr{}, err
	}
	rdev := uint32(st.Rdev)
	if st.Mode&unix.S_IFMT == unix.S_IFDIR {
		rdev = generationAt(dir, name)
	}
	return Attr{
		Ino: st.Ino, Size: st.Size, Blocks: st.Blocks,
		Atime: nanoseconds(st.Atim), Mtime: nanoseconds(st.Mtim), Ctime: nanoseconds(st.Ctim),
		Mode: uint16(st.Mode), Nlink: uint32(st.Nlink), UID: st.Uid, GID: st.Gid, Rdev: rdev, Dev: uint32(st.Dev),
	}, nil
}

// statx does not ask for the access time, since any read makes the client doubt that.
func statx(fd int, atServer bool) (Attr, error) {
	const mask = unix.STATX_BASIC_STATS &^ unix.STATX_ATIME
	flags := unix.AT_EMPTY_PATH
	if atServer {
		flags |= unix.AT_STATX_FORCE_SYNC
	}
	var st unix.Statx_t
	if err := unix.Statx(fd, "", flags, mask, &st); err != nil {
		return Attr{}, err
	}
	at := func(t unix.StatxTimestamp) int64 { return nanoseconds(unix.Timespec{Sec: t.Sec, Nsec: int64(t.Nsec)}) }
	return Attr{
		Ino: st.Ino, Size: int64(st.Size), Blocks: int64(st.Blocks), Atime: at(st.Atime), Mtime: at(st.Mtime), Ctime: at(st.Ctime),
		Mode: st.Mode, Nlink: st.Nlink, UID: st.Uid, GID: st.Gid, Dev: uint32(unix.Mkdev(st.Dev_major, st.Dev_minor)),
	}, nil
}

// statfs is fstatfs, which before Linux 3.12 refuses a descriptor that was opened with O_PATH.
func statfs(fd int, fs *unix.Statfs_t) error {
	err := unix.Fstatfs(fd, fs)
	if errors.Is(err, unix.EBADF) {
		return unix.Statfs(descriptor.Path(fd), fs)
	}
	return err
}

// nanoseconds saturates outside the years 1678 to 2262.
func nanoseconds(t unix.Timespec) int64 {
	const most = math.MaxInt64/1_000_000_000 - 1
	return max(-most, min(most, t.Sec))*1e9 + t.Nsec
}

// Stat is lstat.
func (o *Origin) Stat(c Caller, t Target) (Attr, error) { return ask(o, c, reads, t, o.attrOf) }

// StatAsAtOpen is Stat, but as fresh as an open would make it. A network file system's client asks
// its server at every open, while FUSE origins such as sshfs answer from their cache even then.
func (o *Origin) StatAsAtOpen(c Caller, t Target) (Attr, error) {
	if o.config.Type == unix.FUSE_SUPER_MAGIC {
		return o.Stat(c, t)
	}
	return o.StatAtServer(c, t)
}

// LagsBehindData reports whether the origin's client may go on giving a version's attributes after it
// has begun to give the next one's bytes. MooseFS and sshfs do, and both have whole seconds.
func (o *Origin) LagsBehindData(ctime int64) bool {
	return o.config.Type == unix.FUSE_SUPER_MAGIC && IsWholeSecond(ctime)
}

// attrAtOpen gives the attributes of a file that has just been opened. A client that lags has learnt
// its server's from the open, but the kernel keeps what it was told before unless it is made to ask.
func (o *Origin) attrAtOpen(fd, flags int) (Attr, error) {
	attr, err := o.attrOf(fd)
	isReader := flags&unix.O_ACCMODE == unix.O_RDONLY
	if err != nil || !isReader || !attr.IsRegular() || !o.LagsBehindData(attr.Ctime) {
		return attr, err
	}
	_, _ = statx(fd, true) // Before Linux 4.11 there is no way to ask.
	return o.attrOf(fd)
}

// StatAtServer is Stat past the client's cache of attributes.
func (o *Origin) StatAtServer(c Caller, t Target) (Attr, error) {
	return ask(o, c, reads, t, func(fd int) (Attr, error) {
		_, _ = statx(fd, true) // Before Linux 4.11 there is no way to ask.
		return o.attrOf(fd)
	})
}

// MayAutomount reports whether a directory on that device may have names which it does not list.
// Only a file system that is mounted inside the origin is looked at.
func (o *Origin) MayAutomount(c Caller, dir *File, dev uint32) bool {
	kind := o.config.Type
	if !o.IsRootDevice(dev) {
		inner, err := o.StatFS(c, Target{File: dir})
		if err != nil {
			return true
		}
		kind = int64(inner.Type)
	}
	return kind == unix.AUTOFS_SUPER_MAGIC || kind == unix.AFS_SUPER_MAGIC || kind == unix.AFS_FS_MAGIC
}

// StillIs reports whether the server itself says that a path has that version.
func (o *Origin) StillIs(c Caller, path Path, version Attr) bool {
	now, err := ask(o, c, reads, Target{Path: path}, func(fd int) (Attr, error) { return statx(fd, true) })
	return err == nil && now.SameVersion(version)
}

// StatFS describes the file system that holds the target.
func (o *Origin) StatFS(c Caller, t Target) (unix.Statfs_t, error) {
	return ask(o, c, reads, t, func(fd int) (fs unix.Statfs_t, err error) {
		err = statfs(fd, &fs)
		return fs, err
	})
}

// Access asks the origin whether the caller may use the target as mask says.
func (o *Origin) Access(c Caller, t Target, mask uint32) error {
	_, err := ask(o, c, reads, t, func(fd int) (Attr, error) {
		if c.As == nil {
			return Attr{}, unix.Faccessat(unix.AT_FDCWD, descriptor.Path(fd), mask, 0)
		}
		err := unix.Faccessat2(unix.AT_FDCWD, descriptor.Path(fd), mask, unix.AT_EACCESS)
		if !errors.Is(err, unix.ENOSYS) {
			return Attr{}, err
		}
		// Before Linux 5.8, access can only judge the real user, who is root.
		attr, err := fstat(fd)
		if err == nil && !c.As.Permits(attr, mask) {
			err = unix.EACCES
		}
		return attr, err
	})
	return err
}

// Readlink returns where a symbolic link points.
func (o *Origin) Readlink(c Caller, t Target) ([]byte, error) {
	return ask(o, c, reads, t, func(fd int) ([]byte, error) {
		buf := make([]byte, unix.PathMax)
		n, err := unix.Readlinkat(fd, "", buf)
		return buf[:max(n, 0)], err
	})
}
