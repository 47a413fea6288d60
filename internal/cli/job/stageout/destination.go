package stageout

import (
	"crypto/rand"
	"errors"
	"io"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/singleflight"
	"golang.org/x/sys/unix"
)

// Notes records temporary files, so that those of a killed job are removed later.
type Notes interface {
	NoteTemporary(path string)
	ForgetTemporary(path string)
}

// destination is the directory on the origin. Any call on it may hang. It uses bare descriptors,
// because Go would register a file for polling, which is one more call to a FUSE origin.
type destination struct {
	root     string
	notes    Notes
	progress atomic.Int64 // when the origin last took something, in Unix nanoseconds

	making      singleflight.Group
	mu          sync.Mutex
	directories map[string]directory // those that have been made or found
}

type directory struct {
	ours    bool // we made it, so we may change and remove it
	doubted bool // someone may have removed it since
}

// Prepare makes a destination if need be, and checks that it takes a file.
func Prepare(dir string) error {
	if err := os.MkdirAll(dir, 0o777); err != nil {
		return err
	}
	probe := temporaryIn(dir)
	fd, err := unix.Open(probe, createFlags, 0o600)
	if err != nil {
		return err
	}
	return errors.Join(unix.Close(fd), unix.Unlink(probe))
}

const createFlags = unix.O_WRONLY | unix.O_CREAT | unix.O_EXCL | unix.O_CLOEXEC

// temporaryIn gives a name of the kind that stagefs mounts leave out of their listings.
func temporaryIn(dir string) string { return filepath.Join(dir, ".stagefs-"+rand.Text()+".tmp") }

func (d *destination) path(name string) string { return filepath.Join(d.root, name) }

func (d *destination) noteProgress() { d.progress.Store(time.Now().UnixNano()) }

func (d *destination) stalledFor() time.Duration { return time.Since(time.Unix(0, d.progress.Load())) }

// makeDirectory makes a directory and its parents, once for all who ask at the same time.
// modeOf gives the permissions that the job wants for each.
func (d *destination) makeDirectory(name string, modeOf func(name string) uint32) error {
	_, err, _ := d.making.Do(name, func() (any, error) {
		if found, known := d.lookUpDirectory(name); known && !found.doubted {
			return nil, nil
		}
		if name == "." {
			return nil, d.recordDirectory(name, unix.EEXIST)
		}
		if err := d.makeDirectory(filepath.Dir(name), modeOf); err != nil {
			return nil, err
		}
		return nil, d.recordDirectory(name, unix.Mkdir(d.path(name), modeOf(name)|unix.S_IRWXU))
	})
	return err
}

// recordDirectory notes a directory after its mkdir. One that was there already is not ours.
func (d *destination) recordDirectory(name string, mkdirErr error) error {
	err := mkdirErr
	if errors.Is(err, unix.EEXIST) {
		err = unix.Stat(d.path(name)+"/.", new(unix.Stat_t))
	}
	if err != nil {
		return err
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	d.directories[name] = directory{ours: mkdirErr == nil || d.directories[name].ours}
	return nil
}

func (d *destination) lookUpDirectory(name string) (found directory, known bool) {
	d.mu.Lock()
	defer d.mu.Unlock()
	found, known = d.directories[name]
	return found, known
}

func (d *destination) knownDirectories() []string {
	d.mu.Lock()
	defer d.mu.Unlock()
	return slices.Collect(maps.Keys(d.directories))
}

// doubtDirectories makes the next makeDirectory look again at name and its parents.
func (d *destination) doubtDirectories(name string) {
	d.mu.Lock()
	defer d.mu.Unlock()
	for ; name != "."; name = filepath.Dir(name) {
		if found, known := d.directories[name]; known {
			found.doubted = true
			d.directories[name] = found
		}
	}
}

// removeDirectory removes one that we made, once it is empty. It may hold someone else's files.
func (d *destination) removeDirectory(name string) error {
	var err error
	if found, _ := d.lookUpDirectory(name); found.ours {
		err = unix.Rmdir(d.path(name))
	}
	if isAnyOf(err, unix.ENOTEMPTY, unix.EEXIST) {
		return nil
	}
	if !isGone(err) {
		return err
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	delete(d.directories, name)
	return nil
}

// finishDirectory gives a directory of ours the job's mode and time, and makes its names durable.
func (d *destination) finishDirectory(name string, local version) error {
	fd, err := unix.Open(d.path(name), unix.O_RDONLY|unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
	if errors.Is(err, unix.EACCES) { // A drop box, which takes files and cannot be read.
		return nil
	}
	if err != nil {
		return err
	}
	defer unix.Close(fd)
	var stat unix.Stat_t
	if found, _ := d.lookUpDirectory(name); found.ours && unix.Fstat(fd, &stat) == nil {
		local.mode = local.permissions() | stat.Mode&unix.S_ISGID // A project's directories pass their group on.
		_ = setTime(d.path(name), local)
		if stat.Mode&0o7777 != local.mode {
			_ = unix.Fchmod(fd, local.mode)
		}
	}
	return unlessUnsupported(unix.Fsync(fd))
}

// publish has create make a file under a temporary name, and then renames it.
func (d *destination) publish(name string, create func(temporary string) error) error {
	temporary := temporaryIn(filepath.Dir(d.path(name)))
	d.notes.NoteTemporary(temporary)
	err := create(temporary)
	if err == nil {
		err = unix.Rename(temporary, d.path(name))
	}
	temporaryGone := err == nil
	if !temporaryGone {
		temporaryGone = isGone(unix.Unlink(temporary))
	}
	if temporaryGone {
		d.notes.ForgetTemporary(temporary)
	}
	return err
}

// putFile publishes what fill writes. A full quota may show only at fsync or at close.
func (d *destination) putFile(name string, local version, fill func(io.Writer) error) error {
	return d.publish(name, func(temporary string) error {
		fd, err := unix.Open(temporary, createFlags, local.permissions()|unix.S_IWUSR)
		if err != nil {
			return err
		}
		err = d.write(fd, temporary, local, fill)
		closeErr := unix.Close(fd)
		if err != nil {
			return err
		}
		return closeErr
	})
}

func (d *destination) write(fd int, path string, local version, fill func(io.Writer) error) error {
	// The client knows a new file's mode without asking, and it is mostly right already.
	var created unix.Stat_t
	hasMode := unix.Fstat(fd, &created) == nil && created.Mode&0o7777 == local.permissions()
	if err := fill(writer{d, fd}); err != nil {
		return err
	}
	if err := unlessUnsupported(unix.Fsync(fd)); err != nil {
		return err
	}
	if hasMode {
		return unlessUnsupported(setTime(path, local))
	}
	return setAttributes(path, local)
}

func (d *destination) putLink(name, target string, local version) error {
	return d.publish(name, func(temporary string) error {
		if err := unix.Symlink(target, temporary); err != nil {
			return err
		}
		_ = setTime(temporary, local) // Many origins keep no time for a link.
		return nil
	})
}

// holds reports whether name is still the copy of that version, and not another job's file.
// Origins may round times to a second.
func (d *destination) holds(name string, local version) (bool, error) {
	var stat unix.Stat_t
	err := unix.Lstat(d.path(name), &stat)
	if err != nil {
		if isGone(err) {
			return false, nil
		}
		return false, err
	}
	found := versionOf(&stat)
	if local.isLink() {
		return found.isLink(), nil
	}
	return found.isRegular() && found.size == local.size && found.mtime.Sec == local.mtime.Sec, nil
}

func (d *destination) removeFile(name string, local version) error {
	ours, err := d.holds(name, local)
	if ours {
		err = unix.Unlink(d.path(name))
	}
	if isGone(err) {
		return nil
	}
	return err
}

type writer struct {
	destination *destination
	fd          int
}

func (w writer) Write(data []byte) (written int, err error) {
	for written < len(data) {
		n, err := unix.Write(w.fd, data[written:])
		switch {
		case errors.Is(err, unix.EINTR):
		case err != nil:
			return written, err
		case n == 0:
			return written, io.ErrShortWrite
		default:
			written += n
			w.destination.noteProgress()
		}
	}
	return written, nil
}

func setAttributes(path string, local version) error {
	if err := unlessUnsupported(unix.Chmod(path, local.permissions())); err != nil {
		return err
	}
	return unlessUnsupported(setTime(path, local))
}

func setTime(path string, local version) error {
	return unix.UtimesNanoAt(unix.AT_FDCWD, path, []unix.Timespec{local.mtime, local.mtime}, unix.AT_SYMLINK_NOFOLLOW)
}

// unlessUnsupported drops the errors of origins that have no modes, times or fsync.
func unlessUnsupported(err error) error {
	if isAnyOf(err, unix.EPERM, unix.EINVAL, unix.ENOSYS, unix.EOPNOTSUPP) {
		return nil
	}
	return err
}

// isGone reports whether a call on a name succeeded or found nothing there.
func isGone(err error) bool { return err == nil || isAnyOf(err, unix.ENOENT, unix.ENOTDIR) }

func isAnyOf(err error, errnos ...unix.Errno) bool {
	errno, isErrno := errors.AsType[unix.Errno](err)
	return isErrno && slices.Contains(errnos, errno)
}
