package origin

import (
	"encoding/binary"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"
)

var (
	// errGone says that the name no longer has the file which an earlier try set out to take from it.
	errGone = fmt.Errorf("the file has gone since the first try: %w", unix.ENOENT)
	// errAmbiguous is for a repeat that could remove another node's file, and could also leave its own.
	errAmbiguous = fmt.Errorf("the first try got no answer, and the origin's times cannot tell whether the name "+
		"has a new file since: %w", unix.EIO)
)

// Memo is a few bytes that stay with one request, and outlive the server.
type Memo interface {
	Load() []byte
	Store(note []byte)
}

// WithMemo is the caller for the one Remove or Rename that a request asks for. Its tries are noted in memo.
func (c Caller) WithMemo(memo Memo) Caller {
	c.memo = memo
	return c
}

// identity tells a file from a later one under the same name, which often has the same inode number.
type identity struct {
	Generation uint32 // see generationAt; if it is not zero, the rest is not needed
	Ino        uint64
	Size       int64
	Ctime      int64
	// Coarse says that a file made just after this look could have the same ctime, as that has whole seconds.
	Coarse bool
}

// identify needs only the lookup that a removal makes anyway, if the file has a generation. No FUSE file has.
func (r *removal) identify(dir int, name string) (identity, error) {
	if !r.onFUSE {
		if generation := generationAt(dir, name); generation != 0 {
			return identity{Generation: generation}, nil
		}
	}
	attr, err := statAt(dir, name)
	isRecent := time.Since(time.Unix(0, attr.Ctime)) < coarseTimeDoubt
	return identity{Ino: attr.Ino, Size: attr.Size, Ctime: attr.Ctime, Coarse: attr.Ctime%int64(time.Second) == 0 && isRecent}, err
}

// removal follows the tries of one call that takes a name from a file.
//
// A try may take effect although its reply is lost or its server dies, and another node may then make
// the name anew, as it does with a lock file. So each call notes which file it is about before it tries.
type removal struct {
	memo Memo
	// unrecorded says that an earlier server may have tried, with no memo to tell.
	unrecorded bool
	// keepsFile is for a rename, after which the file keeps its inode number from being used again.
	keepsFile bool
	onFUSE    bool
}

func (o *Origin) newRemoval(c Caller) *removal {
	r := &removal{memo: c.memo, onFUSE: o.config.Type == unix.FUSE_SUPER_MAGIC}
	if r.memo == nil {
		r.memo = &privateMemo{}
		r.unrecorded = c.Repeat
	}
	return r
}

// try runs remove, unless an earlier try may have succeeded and the name has another file or none: that is errGone.
func (r *removal) try(dir int, name string, remove func() error) error {
	var first identity
	_, unread := binary.Decode(r.memo.Load(), binary.NativeEndian, &first)
	isRepeat := unread == nil
	var err error
	if isRepeat {
		err = r.checkSame(dir, name, first)
	} else {
		err = r.note(dir, name)
	}
	if err == nil {
		err = remove()
		if refused := err != nil && !Unreachable(err) && !doubtful(err); refused && !errors.Is(err, unix.ENOENT) {
			r.memo.Store(nil) // The file is still there, so the next try is a first one.
		}
	}
	if errors.Is(err, unix.ENOENT) && (isRepeat || r.unrecorded) {
		return errGone
	}
	return err
}

func (r *removal) note(dir int, name string) error {
	found, err := r.identify(dir, name)
	if err != nil {
		return err
	}
	note, err := binary.Append(nil, binary.NativeEndian, found)
	r.memo.Store(note)
	return err
}

// checkSame is ENOENT unless the server says that a name still has that file.
func (r *removal) checkSame(dir int, name string, first identity) error {
	// An NFS client drops the names that it remembers when it sees that their directory has changed.
	_, _ = statx(dir, true)
	if r.onFUSE {
		_ = forgetName(dir, name)
	}
	now, err := r.identify(dir, name)
	switch {
	case err != nil:
		return err
	case now.Generation != first.Generation || now.Ino != first.Ino:
		return unix.ENOENT
	case now.Ctime == first.Ctime && now.Size == first.Size && first.Coarse && !r.keepsFile:
		return errAmbiguous
	case now.Ctime == first.Ctime && now.Size == first.Size:
		return nil
	}
	// The file is new or has been changed. A new one would have changed the directory too.
	parent, err := fstat(dir)
	if err == nil && parent.Mtime >= first.Ctime {
		return unix.ENOENT
	}
	return err
}

// privateMemo lasts as long as one call, whose tries may overlap after a remount.
type privateMemo struct{ note atomic.Pointer[[]byte] }

func (m *privateMemo) Load() []byte {
	if note := m.note.Load(); note != nil {
		return *note
	}
	return nil
}

func (m *privateMemo) Store(note []byte) { m.note.Store(&note) }
