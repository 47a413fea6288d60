package fs

import (
	"errors"

	"github.com/hanwen/go-fuse/v2/fuse"

	"stagefs/internal/origin"
)

// space is the room that a mount's writes take: on the origin, or within a scratch's promise.
type space interface {
	// forName runs work, which makes a file, directory or link.
	forName(work func() error) error
	// forData runs work, which fills that range of a handle's file.
	forData(c caller, h *handle, off, size int64, work func() error) error
	// chargeLocked comes before a node gets those attributes.
	chargeLocked(n *node, attr origin.Attr)
	// freeLocked is for a node that has lost a name or its last handle.
	freeLocked(n *node)
	// shrunkLocked follows a truncation.
	shrunkLocked()
	// describe corrects what df is to show.
	describe(out *fuse.StatfsOut)
}

// originSpace leaves the accounts to the origin. When that is full, backups make way.
type originSpace struct{ backups *backups }

func (s originSpace) forName(work func() error) error {
	err := work()
	if !isOutOfSpace(err) {
		return err
	}
	madeRoom := s.backups.makeRoom()
	if !madeRoom || errors.Is(err, origin.ErrEarlierWrite) { // A retry would hide the loss of that write.
		return err
	}
	return work()
}

func (s originSpace) forData(_ caller, _ *handle, _, _ int64, work func() error) error {
	return s.forName(work)
}

func (originSpace) chargeLocked(*node, origin.Attr) {}
func (originSpace) freeLocked(*node)                {}
func (originSpace) shrunkLocked()                   {}
func (originSpace) describe(*fuse.StatfsOut)        {}
