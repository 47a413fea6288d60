package ledger

import (
	"errors"
	"iter"
	"log/slog"
	"sync"

	"golang.org/x/sys/unix"

	"stagefs/cache/internal/store"
	"stagefs/cache/internal/wire"
	"stagefs/internal/sys/await"
	"stagefs/internal/sys/pace"
)

var (
	// ErrClosed means that the ledger is ending.
	ErrClosed  = errors.New("the cache is closed")
	errLoading = errors.New("the cache's index is being read")
	errCrowded = errors.New("others have filled the cache disk up to --min-free")
)

// Options configure a ledger.
type Options struct {
	Dir      string
	Limit    *Size // nil: a share of the space that is open to caches; see defaultLimit
	Open     int64 // that space, as an earlier ledger's State gave it; 0: measure it
	MinFree  Size
	Log      *slog.Logger
	Claim    func() error // makes Dir and locks it against other processes
	Siblings Siblings     // nil: there are none
}

// Ledger is the one owner of a cache directory's space.
type Ledger struct {
	options Options
	dir     store.Dir
	loaded  chan struct{} // closed once the index has been read
	closing chan struct{}
	evictor *evictor
	janitor *janitor

	mu       sync.Mutex
	table    *table
	forest   *forest
	fills    fills
	embargo  embargo
	sessions map[*session]struct{}
	accounts accounts
	identity store.Identity // of the directory that the table describes
	lastLook space
	open     int64 // the disk's free space and all its caches, when the limit was set
	others   share
	fault    error // why nothing can be written just now
	crowded  bool
	evicted  int64
	// interruptedFills is set once a client has gone with a fill, which it may yet write.
	interruptedFills bool
}

// Open starts a ledger, which reads its index in the background. It does not fail: while the
// disk does, no room is granted.
func Open(options Options) *Ledger {
	if options.Siblings == nil {
		options.Siblings = alone{}
	}
	l := &Ledger{
		options: options, open: options.Open, loaded: make(chan struct{}), closing: make(chan struct{}),
		table: newTable(), forest: newForest(nil), fills: fills{}, embargo: newEmbargo(), sessions: map[*session]struct{}{}, accounts: newAccounts(),
	}
	l.evictor = &evictor{ledger: l, work: make(chan struct{}, 1)}
	l.janitor = newJanitor(l)
	l.janitor.start()
	return l
}

// Close ends all connections and saves the index. It waits for the disk without a limit.
func (l *Ledger) Close() {
	close(l.closing)
	l.janitor.running.Wait()
	l.lock()
	if l.fault == nil {
		l.fault = ErrClosed
	}
	l.disconnectLocked()
	l.unlock()
	l.evictor.reap()
	l.janitor.finish()
	l.options.Siblings.Publish(l.ownShare().held, 0)
}

// Ready is closed once the index has been read.
func (l *Ledger) Ready() <-chan struct{} { return l.loaded }

func (l *Ledger) isClosing() bool { return await.Happened(l.closing) }

func (l *Ledger) lock() { l.mu.Lock() }

func (l *Ledger) unlock() {
	if checkInvariants {
		l.mustBeSoundLocked()
	}
	if len(l.table.doomed) > 0 {
		l.evictor.wake()
	}
	l.mu.Unlock()
}

// paced is [pace.Loop] for the ledger's lock.
func paced[T any](l *Ledger, all iter.Seq[T]) iter.Seq[T] {
	return pace.Loop(all, l.unlock, l.lock)
}

// underLocked yields the listed entries at and below path, at a pace.
func (l *Ledger) underLocked(path string) iter.Seq[*entry] {
	return func(yield func(*entry) bool) {
		t := l.table
		for e := range paced(l, t.under(path)) {
			if l.table != t || !yield(e) {
				return
			}
		}
	}
}

// State returns the totals. It touches memory only.
func (l *Ledger) State() wire.State {
	l.lock()
	defer l.unlock()
	return l.stateLocked()
}

func (l *Ledger) stateLocked() wire.State {
	b := &l.table.budget
	state := wire.State{
		Dir: l.identity, Limit: b.limit, Open: l.open, Used: b.spent() + l.forest.charged.Bytes, Reserved: b.reserved.Bytes, Scratch: l.accounts.scratchBytes,
		Files: b.files + l.forest.regular, Fills: int64(len(l.fills)), Evictions: l.evicted, Loading: !await.Happened(l.loaded),
	}
	short := l.shortfallLocked(room{Files: 1}, l.lastLook)
	switch {
	case l.fault != nil:
		state.Fault = l.fault.Error()
	case l.crowded:
		state.Fault = errCrowded.Error()
	case short.None():
		state.Free = -short.Bytes
	}
	return state
}

// look asks the disk what it has left.
func (l *Ledger) look() (space, error) {
	l.lock()
	written := l.table.budget.written
	l.unlock()
	var fs unix.Statfs_t
	err := l.dir.With(func(dir int) error { return unix.Fstatfs(dir, &fs) })
	if err != nil {
		return space{}, err
	}
	disk := spaceOf(&fs, l.options.MinFree)
	disk.written = written
	l.lock()
	defer l.unlock()
	l.lastLook = disk
	return disk, nil
}

// diskShortfallLocked is what must be freed before want can be taken from the disk, beside what
// scratches, its siblings' too, and growing trees were promised.
func (l *Ledger) diskShortfallLocked(want room, disk space) room {
	if l.accounts.elastic > 0 {
		want = want.Plus(disk.headroom)
	}
	want.Bytes += l.others.promised
	return l.table.budget.diskShortfall(want.Plus(l.accounts.owed).Plus(l.forest.owed), disk)
}

// shortfallLocked is what must be freed before want fits both the disk and the limit.
func (l *Ledger) shortfallLocked(want room, disk space) room {
	short := l.diskShortfallLocked(want, disk)
	short.Bytes = max(short.Bytes, l.table.budget.limitShortfall(want.Bytes+l.forest.charged.Bytes))
	return short
}

// setFault stops caching, or with nil resumes it.
func (l *Ledger) setFault(cause error) {
	l.lock()
	was := l.fault
	if !errors.Is(was, ErrClosed) {
		l.fault = cause
	}
	l.unlock()
	wasFailing := was != nil && !errors.Is(was, errLoading)
	switch {
	case cause != nil && !wasFailing:
		l.options.Log.Warn("the cache disk is unusable, so reads go to the origin", "dir", l.options.Dir, "cause", cause)
	case cause == nil && wasFailing:
		l.options.Log.Info("caching resumes", "dir", l.options.Dir)
	}
}

// dropLocked unlists an entry, and tells those who watch its directory.
func (l *Ledger) dropLocked(e *entry) {
	if e == nil || e.unlisted {
		return
	}
	l.table.unlist(e)
	for s := range l.sessions {
		if s.watches(e) {
			s.tellDropped(e)
		}
	}
}

// condemnLocked drops an entry whose file cannot be believed.
func (l *Ledger) condemnLocked(e *entry) {
	e.broken = true
	l.dropLocked(e)
}

// announceLocked describes a listed entry to those who watch its directory, except one who knows.
func (l *Ledger) announceLocked(e *entry, except *session) {
	for s := range l.sessions {
		if s != except && !e.unlisted && s.watches(e) {
			s.describe(e)
		}
	}
}

func (l *Ledger) holdLocked(e *entry) {
	e.holds++
	l.table.rank(e)
}

func (l *Ledger) releaseLocked(e *entry) {
	e.holds--
	if e.holds == 0 && e.content().Bytes() == 0 {
		l.dropLocked(e)
	}
	l.table.rank(e)
}

// disconnectLocked ends every session. The clients dial again and declare what they have.
func (l *Ledger) disconnectLocked() {
	for s := range l.sessions {
		s.end()
	}
}
