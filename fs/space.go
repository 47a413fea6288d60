package fs

import (
	"golang.org/x/sys/unix"

	"stagefs/fs/internal/inode"
	"stagefs/fs/internal/request"
	"stagefs/fs/internal/save"
	"stagefs/internal/origin"
)

// space is the room that a mount's writes take: on the origin, or within a scratch's promise.
// [scratch.Accounts] describes the methods.
type space interface {
	ForName(work func() error) error
	ForData(c request.Caller, n *inode.Node, open *origin.File, off, size int64, work func() error) error
	ChargeLocked(n *inode.Node, attr origin.Attr)
	FreeLocked(n *inode.Node)
	ShrunkLocked()
	Describe(disk *unix.Statfs_t)
}

// originSpace leaves the accounts to the origin. When that is full, backups make way.
type originSpace struct{ saves *save.Table }

func (s originSpace) ForName(work func() error) error { return s.saves.WithRoom(work) }

func (s originSpace) ForData(_ request.Caller, _ *inode.Node, _ *origin.File, _, _ int64, work func() error) error {
	return s.saves.WithRoom(work)
}

func (originSpace) ChargeLocked(*inode.Node, origin.Attr) {}
func (originSpace) FreeLocked(*inode.Node)                {}
func (originSpace) ShrunkLocked()                         {}
func (originSpace) Describe(*unix.Statfs_t)               {}
