package origin

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"

	"github.com/cenkalti/backoff/v5"
	"golang.org/x/sys/unix"

	"stagefs/internal/sys/await"
	"stagefs/internal/sys/descriptor"
)

// openFlags are those of a program's flags that the origin should see.
const openFlags = unix.O_ACCMODE | unix.O_CREAT | unix.O_EXCL | unix.O_TRUNC | unix.O_APPEND |
	unix.O_SYNC | unix.O_DSYNC | unix.O_TMPFILE

// File is one file on the origin. Its descriptor is opened again when a reader's has been
// dropped, or when the origin has been remounted, provided that it is still the same file.
type File struct {
	origin *Origin
	flags  int
	ino    atomic.Uint64
	locate func() (Path, bool) // its present path, if it has one
	cell   descriptor.Cell
	direct bool // see [File.BypassesPages]

	reading atomic.Int32 // calls of Read in progress
	opening sync.Mutex   // so that parallel reads open it once
	writing sync.Mutex   // guards the descriptor's O_APPEND flag and offset

	mu      sync.Mutex
	remount uint32 // the origin's, when the descriptor was opened
	closed  bool
	dirty   bool // written since the last sync or flush
	lost    bool // it was dirty when its mount went, and its writes may have gone with that
}

// Known returns a File for an inode, which is opened only if it is used.
func (o *Origin) Known(ino uint64, flags int, locate func() (Path, bool)) *File {
	f := &File{
		origin: o, flags: flags & openFlags &^ (unix.O_CREAT | unix.O_EXCL | unix.O_TRUNC | unix.O_TMPFILE),
		locate: locate, remount: o.remount.Load(),
		direct: o.config.Type == unix.NFS_SUPER_MAGIC && updatesInPlace(flags),
	}
	f.ino.Store(ino)
	if f.writable() {
		f.cell.Pin()
	}
	return f
}

// updatesInPlace reports whether those open flags are for writing parts of a file that others may have open.
func updatesInPlace(flags int) bool {
	const startsAfresh = unix.O_TRUNC | unix.O_EXCL | unix.O_APPEND | unix.O_TMPFILE
	return flags&unix.O_ACCMODE != unix.O_RDONLY && flags&startsAfresh == 0
}

// BypassesPages reports whether the descriptor has O_DIRECT. An NFS client writes whole pages, with
// its old idea of other nodes' bytes in them, unless the range is locked. MPI-IO takes those locks
// only if statfs says NFS, which ours does not.
func (f *File) BypassesPages() bool { return f.direct }

// Adopt takes over a descriptor of the file, which is then never dropped.
func (f *File) Adopt(n int) {
	f.cell.Pin()
	f.keep(descriptor.New(n)).Release()
}

// SetLocator tells the file how to learn its path. Call it before sharing the file.
func (f *File) SetLocator(locate func() (Path, bool)) { f.locate = locate }

// Opened is a file and its attributes. On NFS those are fresh only just after an open.
type Opened struct {
	File *File
	Attr Attr
}

// Open opens or creates the target. A target that is an open file is opened anew.
func (o *Origin) Open(c Caller, t Target, flags int, mode Mode) (Opened, error) {
	e := reads
	if flags&(unix.O_CREAT|unix.O_TRUNC) != 0 {
		e = changes
	}
	creation := exclusive{record: c.Creation}
	return call(o, c, operation[Opened]{
		effect:  e,
		file:    t.key(),
		discard: func(got Opened) { got.File.Close() },
		run: func(root int, _ bool) (_ Opened, err error) {
			var n int
			if flags&(unix.O_CREAT|unix.O_EXCL) == unix.O_CREAT|unix.O_EXCL && flags&unix.O_TMPFILE != unix.O_TMPFILE {
				n, err = creation.open(root, t, flags&openFlags, mode)
			} else {
				n, err = t.open(root, flags&openFlags, mode)
			}
			if errors.Is(err, unix.ENOENT) && flags&unix.O_ACCMODE != unix.O_RDONLY && t.File == nil && o.config.Type == unix.FUSE_SUPER_MAGIC {
				_ = t.Path.inParent(root, forgetName)
			}
			if err != nil {
				return Opened{}, err
			}
			fd := descriptor.New(n)
			defer fd.Release()
			attr, err := o.attrAtOpen(n, flags)
			if err != nil {
				return Opened{}, err
			}
			f := o.Known(attr.Ino, flags, func() (Path, bool) { return t.Path, t.File == nil })
			f.keep(fd)
			return Opened{f, attr}, nil
		},
	})
}

// forgetName makes a FUSE client look a name up again. It may remember a file that has gone, and
// would then fail the open that is to create the next one. The kernel checks the new name of a link
// with the server, and only then refuses to link a directory.
func forgetName(dir int, name string) error { return unix.Linkat(dir, ".", dir, name, 0) }

func (t Target) open(root, flags int, mode Mode) (n int, err error) {
	flags |= unix.O_NONBLOCK // A FIFO that has taken the file's place must not hang a worker.
	for {
		if t.File == nil {
			err = mode.apply(func(bits uint32) error {
				n, err = t.Path.open(root, flags, bits)
				return err
			})
		} else {
			err = t.File.with(root, func(fd int) error {
				n, err = unix.Open(descriptor.Path(fd), flags|unix.O_CLOEXEC, 0)
				return err
			})
		}
		if !errors.Is(err, unix.EWOULDBLOCK) || flags&unix.O_NONBLOCK == 0 {
			return n, err
		}
		flags &^= unix.O_NONBLOCK // A lease is being broken, which is worth the wait.
	}
}

// writable reports whether the file was opened for writing.
func (f *File) writable() bool { return f.flags&unix.O_ACCMODE != unix.O_RDONLY }

// keep stores fd for later calls, and returns it.
func (f *File) keep(fd *descriptor.FD) *descriptor.FD {
	if f.direct {
		_, _ = unix.FcntlInt(uintptr(fd.N), unix.F_SETFL, unix.O_DIRECT) // It cannot fail on NFS.
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	if !f.closed {
		f.cell.Set(fd)
		now := f.origin.remount.Load()
		f.remount, f.lost = now, f.lost || f.dirty && now != f.remount
	}
	return fd
}

// current returns the descriptor, held, unless it has to be opened again.
func (f *File) current() *descriptor.FD {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.remount != f.origin.remount.Load() {
		return nil
	}
	return f.cell.Get()
}

func (f *File) with(root int, use func(fd int) error) (err error) {
	fd := f.current()
	if fd == nil {
		if fd, err = f.reopen(root); err != nil {
			return err
		}
	}
	defer fd.Release()
	return use(fd.N)
}

func (f *File) reopen(root int) (*descriptor.FD, error) {
	var locked bool
	await.Until(reopenWait, func() bool {
		locked = f.opening.TryLock()
		return locked
	})
	if locked {
		defer f.opening.Unlock()
	}
	// The path may be just changing, by a rename through the mount.
	const tries = 8
	pauses := backoff.NewConstantBackOff(reopenWait / tries)
	return backoff.Retry(context.Background(), func() (*descriptor.FD, error) {
		fd, err := f.openAtPath(root)
		if err != nil && !errors.Is(err, errNotAtPath) {
			return nil, backoff.Permanent(err)
		}
		return fd, err
	}, backoff.WithBackOff(pauses), backoff.WithMaxTries(tries))
}

var errNotAtPath = fmt.Errorf("an open file is no longer at its path: %w", ErrChanged)

// openAtPath opens the file by its present path, unless another call has just done so.
func (f *File) openAtPath(root int) (*descriptor.FD, error) {
	if fd := f.current(); fd != nil {
		return fd, nil
	}
	path, named := f.locate()
	if !named {
		return nil, ErrChanged
	}
	n, err := Target{Path: path}.open(root, f.flags, Mode{})
	if errors.Is(err, unix.ENOENT) || errors.Is(err, unix.ENOTDIR) {
		return nil, errNotAtPath
	}
	if err != nil {
		return nil, err
	}
	fd := descriptor.New(n)
	attr, err := fstat(n)
	if err == nil && attr.Ino == f.ino.Load() {
		return f.keep(fd), nil
	}
	fd.Release()
	return nil, cmp.Or(err, errNotAtPath)
}

// Borrow takes the descriptor of another File of the same inode, if it has none itself.
func (f *File) Borrow(other *File) {
	if f.IsOpen() {
		return
	}
	if fd := other.current(); fd != nil {
		letGo(f.keep(fd))
	}
}

// IsOpen reports whether the file has a descriptor just now.
func (f *File) IsOpen() bool {
	fd := f.current()
	if fd != nil {
		letGo(fd)
	}
	return fd != nil
}

// letGo is Release for a caller that must not wait. It may have become the last holder.
func letGo(fd *descriptor.FD) {
	if !fd.ReleaseShared() {
		go fd.Release()
	}
}

// Pin opens the file if need be, never drops its descriptor again, and shows it to share.
func (f *File) Pin(c Caller, share func(fd int)) error {
	f.cell.Pin()
	if fd := f.current(); fd != nil {
		defer fd.Release()
		share(fd.N)
		return nil
	}
	return do(f.origin, c, reads, func(root int, _ bool) error {
		return f.with(root, func(fd int) error { share(fd); return nil })
	})
}

// Rest drops a reader's descriptor until it is needed again.
func (f *File) Rest() {
	fd := f.cell.Take()
	switch {
	case fd == nil || fd.ReleaseShared():
	case f.origin.config.Local:
		fd.Release()
	case f.origin.Down() != nil:
		go fd.Release()
	default: // Wait a little, so that an unlink which follows does not find the file open.
		await.AtMost(tick, fd.Release)
	}
}

// Close lets go of the file. Errors of writing come from Flush.
func (f *File) Close() {
	f.mu.Lock()
	f.closed = true
	f.mu.Unlock()
	f.Rest()
}
