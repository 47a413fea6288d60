package save

import (
	"log/slog"
	"sync/atomic"
	"syscall"
	"time"

	"stagefs/fs/internal/counts"
	"stagefs/fs/internal/inflight"
	"stagefs/fs/internal/inode"
	"stagefs/fs/internal/invalidate"
	"stagefs/fs/internal/journal"
	"stagefs/fs/internal/kind"
	"stagefs/fs/internal/neighbours"
	"stagefs/fs/internal/openfile"
	"stagefs/fs/internal/paths"
	"stagefs/fs/internal/request"
	"stagefs/internal/origin"
	"stagefs/internal/publish"
)

// Keeper keeps notes by which a sweep clears up after saves if everything is killed.
type Keeper interface {
	NoteSave(key string, note Note)
	ForgetSave(key string)
}

// Locks says which files are locked through the mount.
type Locks interface{ AnyLocked(node uint64) bool }

// Config is what a Table works with.
type Config struct {
	Lock       *journal.Lock
	Waiter     request.Waiter
	Records    *journal.Log
	Nodes      *inode.Table
	Paths      *paths.Resolver
	Invalidate *invalidate.Invalidator
	Retries    *inflight.Retries
	Neighbours *neighbours.Teller
	Files      *openfile.Table
	Origin     *origin.Origin
	Counts     *counts.Counts
	Log        *slog.Logger
	Keeper     Keeper
	Locks      Locks
	// AwaitReleases waits for the RELEASE of every close that has returned, or until it is too late.
	AwaitReleases func(tooLate func() bool)

	Policy       kind.Policy
	Patterns     []string         // the names that are saved atomically
	KeepPrevious bool             // keep what a save replaces until the job's outcome is known
	ReadOnly     bool             // nothing may be cleared up on the origin
	User         *origin.Identity // the mount's own
	MountNumber  string           // its "major:minor", if that is known
}

// Table is a mount's saves. It tells them what happens to their files, and carries out their verdicts.
type Table struct {
	lock          *journal.Lock
	waiter        request.Waiter
	nodes         *inode.Table
	paths         *paths.Resolver
	invalidate    *invalidate.Invalidator
	retries       *inflight.Retries
	neighbours    *neighbours.Teller
	files         *openfile.Table
	origin        *origin.Origin
	counts        *counts.Counts
	log           *slog.Logger
	keeper        Keeper
	locks         Locks
	awaitReleases func(tooLate func() bool)

	policy      kind.Policy
	patterns    publish.Patterns
	readOnly    bool
	mountNumber string

	saves        *pendingSaves
	temps        *tempFiles
	backups      *backups
	cannotRename atomic.Bool // the origin has said so, and no save is begun any more
}

// New makes a table with no save.
func New(c Config) *Table {
	return &Table{
		lock: c.Lock, waiter: c.Waiter, nodes: c.Nodes, paths: c.Paths, invalidate: c.Invalidate, retries: c.Retries,
		neighbours: c.Neighbours, files: c.Files, origin: c.Origin, counts: c.Counts, log: c.Log, keeper: c.Keeper,
		locks: c.Locks, awaitReleases: c.AwaitReleases,
		policy: c.Policy, patterns: c.Patterns, readOnly: c.ReadOnly, mountNumber: c.MountNumber,

		saves: &pendingSaves{records: c.Records, byNode: map[*inode.Node]*Save{}, replayed: map[uint64]*Save{}},
		temps: &tempFiles{
			lock: c.Lock, waiter: c.Waiter, paths: c.Paths, invalidate: c.Invalidate, origin: c.Origin,
			counts: c.Counts, keeper: c.Keeper, log: c.Log,
		},
		backups: &backups{
			lock: c.Lock, waiter: c.Waiter, records: c.Records, nodes: c.Nodes, paths: c.Paths, invalidate: c.Invalidate,
			origin: c.Origin, log: c.Log, patterns: c.Patterns, self: request.As(c.User), wanted: c.KeepPrevious,
			byName: map[inode.Key]*backupRecord{}, removing: map[inode.Key]bool{},
		},
	}
}

// Journalled is the saves and the backups as the journal sees them.
func (s *Table) Journalled() []journal.Owner { return []journal.Owner{s.saves, s.backups} }

// RestoreLocked comes after the handles'. A save without a handle was being opened, and that request comes again.
func (s *Table) RestoreLocked() {
	for id, save := range s.saves.replayed {
		writers := s.files.WritersLocked(s.nodes.Get(id))
		if len(writers) == 0 {
			s.saves.records.RecordID(journal.SaveGone, id)
			continue
		}
		save.mayBeRenamed = true
		s.BeginLocked(writers[0], save)
	}
	s.saves.replayed = nil
}

// ClosedLocked is for a node whose last handle has been closed. A save that is still pending is left to the sweep.
func (s *Table) ClosedLocked(n *inode.Node) { s.saves.end(n) }

// AwaitCloses waits, that long at most, for the files that have been closed to be done with, unless
// the origin is down. The kernel reports a last close only after it has returned.
func (s *Table) AwaitCloses(limit time.Duration) {
	deadline := time.Now().Add(limit)
	tooLate := func() bool { return time.Now().After(deadline) || s.origin.Down() != nil }
	s.awaitReleases(tooLate)
	_ = s.waiter.Await(request.Caller{}, func() bool { return s.temps.cleanUps == 0 || tooLate() })
}

func (s *Table) pending(n *inode.Node) (save *Save) {
	s.lock.Do(func() { save = s.saves.of(n) })
	return save
}

// tempFileOf returns the temporary file of a node's pending save, if it has one.
func (s *Table) tempFileOf(n *inode.Node) (temp tempFile, saving bool) {
	s.lock.Do(func() {
		if save := s.saves.of(n); save != nil {
			temp, saving = tempFileLocked(n, save), true
		}
	})
	return temp, saving
}

// noteLocked brings up to date the note by which a sweep clears up after a pending save.
func (s *Table) noteLocked(n *inode.Node, save *Save) {
	path, exists := s.paths.AbsoluteOfLocked(n)
	if !exists {
		return
	}
	note, key := Note{Temporary: path, As: save.as}, save.noteKey
	if save.isOnlyCopy(syscall.EIO) {
		note.Partial = publish.PartialName(n.Dentry().Name)
	}
	s.lock.After(func() { s.keeper.NoteSave(key, note) })
}
