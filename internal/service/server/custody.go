package server

import (
	"context"
	"errors"
	"log/slog"
	"sync"

	"golang.org/x/sys/unix"

	"stagefs/internal/rpc"
	"stagefs/internal/service/control"
)

// custody gives the keeper the descriptors that must outlive this server. Once sent, a descriptor is
// safe in the socket. A stopped keeper lets the socket fill up, and is then waited for only once.
//
// From then until it reads again, only the last word on each key is kept, so memory is bounded by the
// number of open files. If the server dies meanwhile, its successor lacks those descriptors and opens
// their files by name. It must not get an older one in their place, so the keeper is told of the keys
// through [control.FileWithheld].
type custody struct {
	keeper *rpc.Conn
	log    *slog.Logger

	mu       sync.Mutex
	withheld int             // the descriptor of that list; -1 once closed
	listed   int64           // its length
	given    map[string]bool // the keys that the keeper may have, and whether each is on that list
	waiting  map[string]bool // the keys that it has yet to hear of; nil unless it is behind
	// copies are the descriptors that could not be sent at once. Each stays until its key is dropped,
	// because closing it could use up a write error that NFS reports only once.
	copies map[string]int
}

// newCustody takes over the descriptor withheld. The keeper has the keys of held already.
func newCustody(keeper *rpc.Conn, withheld int, held map[string]int, log *slog.Logger) *custody {
	c := &custody{keeper: keeper, log: log, withheld: withheld, given: map[string]bool{}, copies: map[string]int{}}
	for key := range held {
		c.given[key] = false
	}
	return c
}

// Hold has the keeper hold a duplicate of fd.
func (c *custody) Hold(key string, fd int) {
	// Go would register a non-blocking one for polling, which is a call to a FUSE origin.
	_ = unix.SetNonblock(fd, false)
	c.mu.Lock()
	defer c.mu.Unlock()
	c.closeCopyLocked(key)
	if c.waiting == nil && c.sendLocked(key, fd) {
		return
	}
	duplicate, err := unix.FcntlInt(uintptr(fd), unix.F_DUPFD_CLOEXEC, 0)
	if err == nil {
		c.copies[key] = duplicate
	} else {
		c.warn(err)
	}
	c.withholdLocked(key)
}

// Drop undoes Hold.
func (c *custody) Drop(key string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.closeCopyLocked(key)
	if _, given := c.given[key]; !given {
		delete(c.waiting, key)
		return
	}
	if c.waiting != nil || !c.sendLocked(key, -1) {
		c.withholdLocked(key)
	}
}

// sendLocked sends a descriptor, or with -1 the key's end. It reports false if that must be tried again.
func (c *custody) sendLocked(key string, fd int) bool {
	ctx, cancel := context.WithTimeout(context.Background(), keeperPatience)
	defer cancel()
	var err error
	if fd >= 0 {
		err = control.Hold.Send(ctx, c.keeper, control.Held{Key: key, Descriptors: rpc.FDs(fd)})
	} else {
		err = control.Drop.Send(ctx, c.keeper, key)
	}
	late := err != nil && !errors.Is(err, rpc.ErrClosed)
	_, given := c.given[key]
	switch {
	case late && given:
	case late: // It may have got into the socket all the same.
		c.given[key] = false
	case fd < 0:
		delete(c.given, key)
	case err != nil:
		c.warn(err)
	default:
		c.given[key] = false
	}
	return !late
}

func (c *custody) warn(cause error) {
	c.log.Warn("cannot give the keeper an open file, so it may not survive a takeover", "cause", cause)
}

func (c *custody) withholdLocked(key string) {
	if c.waiting == nil {
		c.log.Warn("the keeper does not answer, so files that are opened now may not survive a takeover")
		c.waiting = map[string]bool{}
		go c.catchUp()
	}
	c.waiting[key] = true
	if listed, given := c.given[key]; given && !listed {
		c.given[key] = true
		n, _ := unix.Pwrite(c.withheld, append([]byte(key), 0), c.listed)
		c.listed += int64(max(n, 0))
	}
}

// catchUp sends what is waiting once the keeper reads again, or gives it up when the keeper has gone.
func (c *custody) catchUp() {
	for caughtUp := false; !caughtUp; {
		_, _ = control.Ping.Call(c.keeper.Context(), c.keeper, rpc.Empty{})
		caughtUp = c.sendWaiting()
	}
}

func (c *custody) sendWaiting() (all bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for key := range c.waiting {
		fd, isHeld := c.copies[key]
		if !isHeld {
			fd = -1
		}
		if !c.sendLocked(key, fd) {
			return false
		}
		delete(c.waiting, key)
	}
	c.waiting = nil
	c.listed = 0
	_ = unix.Ftruncate(c.withheld, 0)
	return true
}

func (c *custody) closeCopyLocked(key string) {
	if fd, ok := c.copies[key]; ok {
		delete(c.copies, key)
		go unix.Close(fd) // It may hang.
	}
}

// endCustody closes what this server has kept. The keeper keeps its own.
func (c *custody) endCustody() {
	c.mu.Lock()
	defer c.mu.Unlock()
	for key := range c.copies {
		c.closeCopyLocked(key)
	}
	_ = unix.Close(c.withheld)
	c.withheld = -1
}
