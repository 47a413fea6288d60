package stageout

import (
	"cmp"
	"context"
	"errors"
	"io"
	"path/filepath"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"

	"stagefs/internal/origin"
	"stagefs/internal/publish"
	"stagefs/internal/sys/copying"
)

// copiers is how many calls a round has on the destination at once.
const copiers = 64

// inParallel does work for all the items, and returns the first error.
func inParallel[T any](items []T, work func(T) error) error {
	var all errgroup.Group
	all.SetLimit(copiers)
	for _, item := range items {
		all.Go(func() error { return work(item) })
	}
	return all.Wait()
}

// pulse is when any round last got on.
type pulse struct{ last atomic.Int64 }

func (p *pulse) beat()                     { p.last.Store(int64(now())) }
func (p *pulse) stalledFor() time.Duration { return now().sub(instant(p.last.Load())) }

// meter counts what a round has done. Other goroutines read it.
type meter struct {
	*pulse
	copying.Counter
}

// remote makes one round's calls on the destination. They wait out an outage, until ctx ends.
type remote struct {
	publish.Publisher
	ctx   context.Context
	meter *meter
}

func newRemote(ctx context.Context, o *origin.Origin, m *meter) remote {
	caller := origin.Caller{Dying: func() bool { return ctx.Err() != nil }}
	return remote{publish.Publisher{Origin: o, Caller: caller}, ctx, m}
}

func named(path string) origin.Target { return origin.Target{Path: origin.At(path)} }

// goOn is called between two steps, and says why the round must stop.
func (r remote) goOn() error {
	r.meter.beat()
	return context.Cause(r.ctx)
}

// stat gives zero for a name that is free. It asks the server, since a file that another node has
// just rewritten would otherwise pass for ours, and be replaced or removed.
func (r remote) stat(path string) (origin.Attr, error) {
	if err := r.goOn(); err != nil {
		return origin.Attr{}, err
	}
	attr, err := r.Origin.StatAtServer(r.Caller, named(path))
	if origin.Missing(err) {
		return origin.Attr{}, nil
	}
	return attr, err
}

func (r remote) open(path string, flags int) (origin.Opened, error) {
	return r.Origin.Open(r.Caller, named(path), flags, origin.Mode{})
}

// setAttr leaves attr as it is on an origin that has no such attributes, or keeps them for the owner.
func (r remote) setAttr(target origin.Target, change origin.Change, attr *origin.Attr) error {
	after, err := r.Origin.SetAttr(r.Caller, target, change)
	if err == nil {
		*attr = after
	}
	if isAnyOf(err, unix.EPERM, unix.EINVAL, unix.ENOSYS, unix.EOPNOTSUPP) {
		return nil
	}
	return err
}

func (r remote) setTime(target origin.Target, mtime instant, attr *origin.Attr) error {
	at := unix.NsecToTimespec(int64(mtime))
	return r.setAttr(target, origin.Change{Times: &[2]unix.Timespec{at, at}}, attr)
}

// writeAll repeats write, which may take only a part, until all the data has been taken.
func (r remote) writeAll(data []byte, write func(data []byte, done int64) (int, error)) error {
	for done := 0; done < len(data); {
		n, err := write(data[done:], int64(done))
		if err == nil && n == 0 {
			err = io.ErrShortWrite
		}
		if err := cmp.Or(err, r.goOn()); err != nil {
			return err
		}
		done += n
		r.meter.AddBytes(int64(n))
	}
	return nil
}

// remove removes one name, which may have gone already.
func (r remote) remove(path string, isDir bool) error {
	flags := 0
	if isDir {
		flags = unix.AT_REMOVEDIR
	}
	err := r.Origin.Remove(r.Caller, origin.At(path), flags)
	if origin.Missing(err) {
		err = nil
	}
	return cmp.Or(err, r.goOn())
}

// tree is some of the destination's files and directories, by path.
type tree map[string]origin.Attr

func (t tree) size() (bytes int64) {
	for _, attr := range t {
		if attr.IsRegular() {
			bytes += attr.Size
		}
	}
	return bytes
}

// survey finds all that is at and below a path.
func (r remote) survey(path string) (tree, error) {
	var mu sync.Mutex
	found := tree{}
	for level := []string{path}; len(level) > 0; {
		var next []string
		err := inParallel(level, func(path string) error {
			attr, err := r.stat(path)
			var entries []origin.DirEntry
			if attr.IsDir() {
				entries, err = r.Origin.List(r.Caller, origin.At(path))
			}
			if attr.Mode == 0 || origin.Missing(err) {
				return ignoreMissing(err)
			}
			mu.Lock()
			defer mu.Unlock()
			found[path] = attr
			for _, entry := range entries {
				next = append(next, filepath.Join(path, entry.Name))
			}
			return err
		})
		if err != nil {
			return nil, err
		}
		level = next
	}
	return found, nil
}

// removeTree removes files first, and then directories from the deepest up. A directory that has other files stays.
func (r remote) removeTree(all tree) error {
	var files, dirs []string
	for path, attr := range all {
		if !attr.IsDir() {
			files = append(files, path)
			continue
		}
		dirs = append(dirs, path)
		if mode := uint32(attr.Mode) & 0o7777; mode&unix.S_IRWXU != unix.S_IRWXU {
			_ = r.setAttr(named(path), origin.Change{Mode: new(mode | unix.S_IRWXU)}, &attr)
		}
	}
	levels := append(byDepth(dirs), files)
	for _, level := range slices.Backward(levels) {
		err := inParallel(level, func(path string) error {
			err := r.goOn()
			if err == nil {
				err = r.remove(path, all[path].IsDir())
			}
			if isAnyOf(err, unix.ENOTEMPTY, unix.EEXIST) {
				return nil
			}
			return err
		})
		if err != nil {
			return err
		}
	}
	return nil
}

// byDepth sorts paths into levels, with "." first.
func byDepth(paths []string) (levels [][]string) {
	for _, path := range paths {
		depth := 0
		for dir := path; dir != "."; dir = filepath.Dir(dir) {
			depth++
		}
		for len(levels) <= depth {
			levels = append(levels, nil)
		}
		levels[depth] = append(levels[depth], path)
	}
	return levels
}

func ignoreMissing(err error) error {
	if origin.Missing(err) {
		return nil
	}
	return err
}

func isAnyOf(err error, errnos ...unix.Errno) bool {
	errno, isErrno := errors.AsType[unix.Errno](err)
	return isErrno && slices.Contains(errnos, errno)
}

// isRefusal reports whether an error is about one file, and would come again. A direct write would have met it too.
func isRefusal(err error) bool {
	return errors.Is(err, errSuperseded) ||
		isAnyOf(err, unix.EACCES, unix.EPERM, unix.EINVAL, unix.ENAMETOOLONG, unix.EILSEQ, unix.EOPNOTSUPP, unix.ENOSYS, unix.EBUSY)
}
