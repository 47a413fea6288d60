package stagein

import (
	"context"
	"errors"
	"fmt"
	"io"
	"path/filepath"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"stagefs/internal/origin"
	"stagefs/internal/service/keeper"
	"stagefs/internal/sys/copying"
)

var errChanging = errors.New("it changed while it was read. Wait until its writer has finished")

// source is a directory, or an archive in its directory.
type source struct {
	origin   *origin.Origin
	archive  string // its name, or empty for a directory
	caller   origin.Caller
	reader   *origin.Identity
	timeout  time.Duration
	progress *copying.Counter
	ctx      context.Context

	// through is the same directory by way of [Request.Through], or nil. Only a tree's maker opens it.
	through func() *origin.Origin
}

func openSource(ctx context.Context, r Request, progress *copying.Counter) (*source, error) {
	s := &source{reader: r.reader(), timeout: r.Timeout, progress: progress, ctx: ctx}
	s.caller = origin.Caller{As: r.User, Dying: func() bool { return ctx.Err() != nil }}
	var err error
	s.origin, err = keeper.OpenOrigin(r.Source, r.User, r.Timeout)
	through := r.Through
	if errors.Is(err, unix.ENOTDIR) {
		s.archive = filepath.Base(r.Source)
		through = filepath.Dir(through)
		s.origin, err = keeper.OpenOrigin(filepath.Dir(r.Source), r.User, r.Timeout)
	}
	if err != nil {
		return nil, err
	}
	s.origin.ReadGroupEntries()
	s.through = sync.OnceValue(func() *origin.Origin {
		if r.Through == "" {
			return nil
		}
		shared, err := keeper.OpenOrigin(through, r.User, r.Timeout)
		if err == nil {
			context.AfterFunc(ctx, shared.Close)
		}
		return shared
	})
	return s, nil
}

func (s *source) close() { s.origin.Close() }

func named(path string) origin.Target { return origin.Target{Path: origin.At(path)} }

// stillAnswers holds a job to its own timeout while it waits for another that has none.
func (s *source) stillAnswers() error {
	if s.timeout == 0 {
		return nil
	}
	_, err := s.origin.StatAtServer(s.caller, named("."))
	return err
}

// sourceFile is one version of a file, open for reading.
type sourceFile struct {
	*source
	file   *origin.File
	attr   origin.Attr
	shared bool // a mount serves it, and keeps to its version
}

// open prefers the shared way, if that has the version of the entry. Otherwise it gives the present version.
func (s *source) open(e entry) (sourceFile, error) {
	if through := s.through(); through != nil {
		opened, err := through.Open(s.caller, named(e.path), unix.O_RDONLY, origin.Mode{})
		if err == nil && opened.Attr.Size == e.attr.Size && opened.Attr.Mtime == e.attr.Mtime && opened.Attr.Ctime == e.attr.Ctime {
			return sourceFile{source: s, file: opened.File, attr: e.attr, shared: true}, nil
		}
		if err == nil {
			opened.File.Close()
		}
	}
	opened, err := s.origin.Open(s.caller, named(e.path), unix.O_RDONLY, origin.Mode{})
	if err == nil && !opened.Attr.IsRegular() {
		opened.File.Close()
		err = errChanging
	}
	return sourceFile{source: s, file: opened.File, attr: opened.Attr}, err
}

// read gives size bytes of the version, which must have them.
func (f sourceFile) read(offset int64, size int) (origin.Data, error) {
	data, err := f.file.Read(f.caller, offset, size, origin.AsKnown)
	if errors.Is(err, unix.ESTALE) || errors.Is(err, origin.ErrChanged) {
		err = errChanging
	}
	if err != nil {
		return data, err
	}
	if len(data.Bytes) < size || f.differs(data.After) {
		data.Free()
		return data, errChanging
	}
	f.progress.AddBytes(int64(size))
	return data, nil
}

// differs leaves out the ctime, which also moves when the file gets or loses a name. A reader of the bare
// origin would go on then, as when a new archive is renamed over the one that it is reading.
func (f sourceFile) differs(now origin.Attr) bool {
	return now.Size != f.attr.Size || now.Mtime != f.attr.Mtime || now.Ctime != f.attr.Ctime && now.Nlink == f.attr.Nlink && !f.shared
}

// confirm asks the server whether the parts that were read are of one version.
func (f sourceFile) confirm() error {
	if f.shared {
		return nil
	}
	now, err := f.origin.StatAtServer(f.caller, origin.Target{File: f.file})
	if err == nil && f.differs(now) || errors.Is(err, unix.ESTALE) || errors.Is(err, unix.ENOENT) {
		return errChanging
	}
	return err
}

// ReadAt implements [io.ReaderAt].
func (f sourceFile) ReadAt(into []byte, offset int64) (n int, err error) {
	if size := min(int64(len(into)), f.attr.Size-offset); size > 0 {
		data, err := f.read(offset, int(size))
		if err != nil {
			return 0, err
		}
		defer data.Free()
		n = copy(into, data.Bytes)
	}
	if n < len(into) {
		err = io.EOF
	}
	return n, err
}

// about names a file of a directory in an error.
func about(path string, err error) error {
	if err == nil || path == "." {
		return err
	}
	return fmt.Errorf("%q: %w", path, err)
}
