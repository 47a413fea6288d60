// Package descriptor shares file descriptors between goroutines, and keeps the
// number of idle ones within what the process may have.
package descriptor

import (
	"container/list"
	"strconv"
	"sync"
	"sync/atomic"

	"golang.org/x/sys/unix"
)

// FD is closed by its last holder, so a call that was abandoned on a hung origin
// never finds its number given to another file.
type FD struct {
	N       int
	holders atomic.Int32
}

// New takes over n, with one holder.
func New(n int) *FD {
	fd := &FD{N: n}
	fd.holders.Store(1)
	return fd
}

// Hold adds a holder. The caller must be one already.
func (fd *FD) Hold() *FD {
	fd.holders.Add(1)
	return fd
}

// Release drops a holder. The last one waits for close, which network storage may hang.
func (fd *FD) Release() {
	if fd.holders.Add(-1) == 0 {
		_ = unix.Close(fd.N)
	}
}

// ReleaseShared is Release, unless the caller is the last holder. It never blocks.
func (fd *FD) ReleaseShared() bool {
	holders := fd.holders.Load()
	return holders > 1 && fd.holders.CompareAndSwap(holders, holders-1)
}

// Path names the open file n, even one without a name or opened with O_PATH.
func Path(n int) string { return "/proc/self/fd/" + strconv.Itoa(n) }

// Cell keeps a descriptor that its owner can open again. The least recently used
// cell is emptied when descriptors run short. The zero value is an empty cell.
type Cell struct {
	fd      *FD
	element *list.Element
	pinned  bool
}

var idle struct {
	sync.Mutex           // also guards every Cell
	cells      list.List // of *Cell, least recently used first
}

// budget leaves most descriptors to writers, locks and calls in progress.
func budget() int {
	var limit unix.Rlimit
	_ = unix.Getrlimit(unix.RLIMIT_NOFILE, &limit)
	return int(min(max(limit.Cur/3, 8), 1<<16))
}

// Shed closes the older half of the idle descriptors, for a caller that has run out.
// It reports whether there were any.
func Shed() bool {
	idle.Lock()
	defer idle.Unlock()
	count := (idle.cells.Len() + 1) / 2
	for range count {
		dropOldestLocked()
	}
	return count > 0
}

// dropOldestLocked closes in the background, because network storage may hang a close.
func dropOldestLocked() {
	fd := idle.cells.Front().Value.(*Cell).emptyLocked()
	go fd.Release()
}

// Get returns the descriptor, held for the caller, or nil.
func (c *Cell) Get() *FD {
	idle.Lock()
	defer idle.Unlock()
	if c.fd == nil {
		return nil
	}
	if c.element != nil {
		idle.cells.MoveToBack(c.element)
	}
	return c.fd.Hold()
}

// Set makes the cell another holder of fd.
func (c *Cell) Set(fd *FD) {
	idle.Lock()
	defer idle.Unlock()
	old := c.emptyLocked()
	if old != nil {
		go old.Release()
	}
	c.fd = fd.Hold()
	if !c.pinned {
		c.element = idle.cells.PushBack(c)
	}
	for most := budget(); idle.cells.Len() > most; {
		dropOldestLocked()
	}
}

// Pin exempts the cell from being emptied, for a file that could not be opened again.
func (c *Cell) Pin() {
	idle.Lock()
	defer idle.Unlock()
	c.pinned = true
	c.unlistLocked()
}

// Drop empties the cell, unless it is pinned.
func (c *Cell) Drop() {
	idle.Lock()
	defer idle.Unlock()
	if c.pinned || c.fd == nil {
		return
	}
	go c.emptyLocked().Release()
}

// Take empties the cell and gives its hold, if any, to the caller.
func (c *Cell) Take() *FD {
	idle.Lock()
	defer idle.Unlock()
	return c.emptyLocked()
}

func (c *Cell) emptyLocked() *FD {
	c.unlistLocked()
	fd := c.fd
	c.fd = nil
	return fd
}

func (c *Cell) unlistLocked() {
	if c.element != nil {
		idle.cells.Remove(c.element)
		c.element = nil
	}
}
