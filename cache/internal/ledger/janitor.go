package ledger

import (
	"errors"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"stagefs/cache/internal/index"
	"stagefs/cache/internal/store"
	"stagefs/internal/cacheformat"
)

var errOutgrown = errors.New("the index is larger than the ulimit -f of the job that started the daemon")

// janitor looks after the directory and the index. Its methods take the ledger's lock themselves,
// and need upkeep unless they take that too.
type janitor struct {
	ledger   *Ledger
	running  sync.WaitGroup
	ready    func()        // closes Ledger.loaded
	attached chan struct{} // closed once the start is over

	upkeep sync.Mutex // guards the rest, and orders the work on the index
	index  *index.Index
	// outgrown is set once the index has met this process's ulimit -f. The index then stays as it is,
	// for a daemon without that limit, and nothing more is cached.
	outgrown bool
	unsynced []uint64 // files that the index names and that may not be on the disk yet; see save
}

func newJanitor(l *Ledger) *janitor {
	return &janitor{ledger: l, attached: make(chan struct{}), ready: sync.OnceFunc(func() { close(l.loaded) })}
}

func (j *janitor) start() {
	j.running.Go(func() {
		j.ledger.hearSiblings()
		j.upkeep.Lock()
		if err := j.attach(); err != nil {
			j.ledger.setFault(err)
		}
		j.measure()
		j.ready()
		j.upkeep.Unlock()
		close(j.attached)

		// A save can take long on a busy disk, and making way must not wait for it.
		j.running.Go(j.keepLimits)
		j.running.Go(j.ledger.keepInTouch)
		j.keepIndex()
	})
}

// awaitFirstMatch waits while there is no room because the directory is being looked through, as after a kill.
func (j *janitor) awaitFirstMatch() { <-j.attached }

// finish saves the index for the last time. It takes upkeep.
func (j *janitor) finish() {
	j.upkeep.Lock()
	defer j.upkeep.Unlock()
	l := j.ledger
	l.lock()
	tidy := errors.Is(l.fault, ErrClosed) && l.table.budget.unlisted == 0 && len(l.table.waste) == 0 && !l.interruptedFills
	l.unlock()
	j.save(saveOptions{tidy: tidy, durable: true})
	j.dropIndex()
	l.dir.Close()
}

func (j *janitor) keepIndex() {
	ticker := time.NewTicker(upkeepEvery)
	defer ticker.Stop()
	saved := time.Now()
	for {
		j.upkeep.Lock()
		j.repair()
		if time.Since(saved) >= saveEvery {
			j.save(saveOptions{})
			saved = time.Now()
		}
		j.measure()
		j.upkeep.Unlock()
		select {
		case <-j.ledger.closing:
			return
		case <-ticker.C:
		}
	}
}

// keepLimits holds the limit, --min-free and the promises against others who fill the disk, and
// removes doomed files as they come. It does not need upkeep.
func (j *janitor) keepLimits() {
	l := j.ledger
	ticker := time.NewTicker(upkeepEvery)
	defer ticker.Stop()
	for tick := true; ; {
		if tick {
			l.closeDeadAccounts()
			l.reviewEmbargo()
			l.evictor.reap()
			l.evictor.makeWay(false, func(disk space) room { return l.shortfallLocked(room{}, disk) })
			j.noteCrowding()
		} else {
			l.evictor.takeTurn(room{})
			l.evictor.endTurn()
		}
		select {
		case <-l.closing:
			return
		case <-l.evictor.work:
			tick = false
		case <-ticker.C:
			tick = true
		}
	}
}

// noteCrowding renews the limit, and logs when the cache is empty and there is still no room on the disk.
func (j *janitor) noteCrowding() {
	l := j.ledger
	disk, err := l.look()
	if err != nil {
		return
	}
	l.lock()
	b := &l.table.budget
	was := l.crowded
	now := b.used == b.unlisted && len(l.forest.trees) == 0 && !l.diskShortfallLocked(room{Bytes: store.ChunkSize, Files: 1}, disk).None()
	l.crowded = now
	l.setLimitLocked(disk)
	l.unlock()
	if now && !was {
		l.options.Log.Warn("the cache disk is full, so reads go to the origin", "dir", l.options.Dir, "cause", errCrowded)
	} else if was && !now {
		l.options.Log.Info("caching resumes", "dir", l.options.Dir)
	}
}

// measure counts the blocks of everything in the directory that is not a copy.
func (j *janitor) measure() {
	l := j.ledger
	names, _ := l.dir.Names(".")
	names = append(names, ".")
	for shelf := range uint64(store.Shelves) {
		names = append(names, store.ShelfName(shelf))
	}
	var total int64
	for _, name := range names {
		if st, err := l.dir.Stat(name); err == nil {
			total += st.Blocks * 512
		}
	}
	l.lock()
	defer l.unlock()
	l.table.budget.measured = total
}

// removeEmptyShelves frees directories, which keep their blocks when their files go.
func (j *janitor) removeEmptyShelves() {
	_ = j.ledger.dir.With(func(dir int) error {
		for shelf := range uint64(store.Shelves) {
			_ = unix.Unlinkat(dir, store.ShelfName(shelf), unix.AT_REMOVEDIR)
		}
		return nil
	})
}

// repair recovers from whatever has happened to the directory.
func (j *janitor) repair() {
	l := j.ledger
	if err := j.checkDirectory(); err != nil {
		j.reattach(err)
		return
	}
	named, _ := l.dir.Stat(index.FileName)
	if j.index != nil && j.index.Inode() != named.Ino {
		j.dropIndex()
		_ = l.options.Claim() // Whatever removed the index may have taken the other files too.
		j.matchFiles()
	}
	_ = cacheformat.Raise(l.options.Dir) // The label may have been damaged.
	if j.outgrown || l.currentFault() == nil && j.index != nil {
		return
	}
	err := l.dir.With(probe)
	if err == nil && j.index == nil {
		err = j.rebuildIndex()
	}
	l.setFault(err)
}

func (l *Ledger) currentFault() error {
	l.lock()
	defer l.unlock()
	return l.fault
}

// checkDirectory tells whether the path still leads to the open directory.
func (j *janitor) checkDirectory() error {
	held, err := j.ledger.dir.Stat(".")
	if err != nil {
		return err
	}
	var named unix.Stat_t
	if err := unix.Stat(j.ledger.options.Dir, &named); err != nil {
		return err
	}
	if store.IdentityOf(&held) != store.IdentityOf(&named) {
		return store.ErrNoDir
	}
	return nil
}

func (j *janitor) reattach(cause error) {
	l := j.ledger
	knownAlready := errors.Is(cause, store.ErrNoDir) && l.currentFault() != nil
	if !knownAlready {
		l.setFault(cause)
	}
	j.detach()
	if err := j.attach(); err != nil {
		l.setFault(err)
	}
}

// probe tries whether the disk takes a write.
func probe(dir int) error {
	const probeName = "index.probe"
	fd, err := unix.Openat(dir, probeName, unix.O_WRONLY|unix.O_CREAT|unix.O_CLOEXEC|unix.O_NOFOLLOW|unix.O_DSYNC, 0o600)
	if err != nil {
		return err
	}
	_, err = unix.Write(fd, make([]byte, 4096))
	return errors.Join(err, unix.Unlinkat(dir, probeName, 0), unix.Close(fd))
}
