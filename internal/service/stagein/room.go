package stagein

import (
	"context"
	"errors"
	"fmt"
	"math"
	"sync"

	"github.com/dustin/go-humanize"
	"golang.org/x/sys/unix"

	"stagefs/cache"
	"stagefs/internal/rpc"
	"stagefs/internal/service/control"
	"stagefs/internal/service/keeper"
	"stagefs/internal/treedir"
)

// A tree of unknown size reserves ahead by an eighth of its size so far, within these bounds, so that it
// neither asks for each file nor evicts much in vain.
const (
	aheadShare                      = 8
	leastAheadBytes, mostAheadBytes = 1 << 20, 256 << 20
	leastAheadFiles                 = 64
)

const moreRoom = "Raise --cache-size, or choose a larger disk with --cache-dir"

// mostRoom is more than the ledger could ever grant. It needs no daemon.
func mostRoom(spec control.CacheSpec) treedir.Size {
	most := treedir.Size{Bytes: math.MaxInt64, Files: math.MaxInt64}
	var disk unix.Statfs_t
	if unix.Statfs(string(spec.Dir), &disk) != nil {
		return most
	}
	most.Bytes = int64(disk.Blocks) * disk.Frsize
	if disk.Files > 0 {
		most.Files = int64(min(disk.Files, math.MaxInt64))
	}
	return most
}

func tooLarge(needed, available treedir.Size) error {
	if needed.Bytes > available.Bytes {
		return fmt.Errorf("%w: it takes at least %s, and there is room for %s. %s",
			ErrNoRoom, humanize.IBytes(uint64(needed.Bytes)), humanize.IBytes(uint64(max(0, available.Bytes))), moreRoom)
	}
	return fmt.Errorf("%w: it has at least %s files, and the disk has inodes for %s. Choose another disk with --cache-dir",
		ErrNoRoom, humanize.Comma(needed.Files), humanize.Comma(max(0, available.Files)))
}

func plus(a, b treedir.Size) treedir.Size {
	return treedir.Size{Bytes: a.Bytes + b.Bytes, Files: a.Files + b.Files}
}

func larger(a, b treedir.Size) treedir.Size {
	return treedir.Size{Bytes: max(a.Bytes, b.Bytes), Files: max(a.Files, b.Files)}
}

// reservation is a growing generation's room in the ledger. It is safe for concurrent use.
type reservation struct {
	// resize returns what the ledger lacks to grant a usage.
	resize func(treedir.Usage) (lacking treedir.Size, err error)

	mu       sync.Mutex
	usage    treedir.Usage
	refusals int // each halves what is reserved ahead
}

func newReservation(ctx context.Context, daemon *keeper.Member, g treedir.Generation) *reservation {
	return &reservation{resize: func(usage treedir.Usage) (treedir.Size, error) {
		var reply control.ResizeReply
		err := daemon.Talk(ctx, func(ctx context.Context, conn *rpc.Conn) (err error) {
			reply, err = control.ResizeTree.Call(ctx, conn, control.ResizeRequest{Name: g.Name(), Usage: usage})
			if err == nil && reply.Closing {
				conn.Close()
				return rpc.ErrClosed
			}
			return err
		})
		if err == nil && reply.Failure != "" {
			err = fmt.Errorf("the cache takes no copy: %s. Choose another disk with --cache-dir", reply.Failure)
		}
		return reply.Lacking, err
	}}
}

// Expect reserves room for a tree that will take at least that much in all.
func (r *reservation) Expect(bytes, files int64) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.reserveLocked(treedir.Size{Bytes: bytes, Files: files})
}

// Take is called before that much is written.
func (r *reservation) Take(bytes, files int64) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	needed := plus(r.usage.Taken, treedir.Size{Bytes: bytes, Files: files})
	for larger(needed, r.usage.Reserved) != r.usage.Reserved {
		ahead := treedir.Size{
			Bytes: min(max(needed.Bytes/aheadShare, leastAheadBytes), mostAheadBytes) >> r.refusals,
			Files: max(needed.Files/aheadShare, leastAheadFiles) >> r.refusals,
		}
		err := r.reserveLocked(plus(needed, ahead))
		if errors.Is(err, ErrNoRoom) && ahead != (treedir.Size{}) {
			r.refusals++
		} else if err != nil {
			return err
		}
	}
	r.usage.Taken = needed
	return nil
}

func (r *reservation) reserveLocked(total treedir.Size) error {
	asked := r.usage
	asked.Reserved = larger(total, asked.Reserved)
	if asked == r.usage {
		return nil
	}
	lacking, err := r.resize(asked)
	if err != nil {
		return err
	}
	if lacking != (treedir.Size{}) {
		return tooLarge(asked.Reserved, treedir.Size{Bytes: asked.Reserved.Bytes - lacking.Bytes, Files: asked.Reserved.Files - lacking.Files})
	}
	r.usage = asked
	return nil
}

// share books files that have been linked from the base generation, which take no room while that exists.
func (r *reservation) share(linked treedir.Size) error {
	r.mu.Lock()
	r.usage = treedir.Usage{Reserved: plus(r.usage.Reserved, linked), Taken: plus(r.usage.Taken, linked), Shared: linked}
	r.mu.Unlock()
	return r.report()
}

// report tells the ledger what has been written, which it would otherwise keep free a second time.
func (r *reservation) report() error {
	r.mu.Lock()
	defer r.mu.Unlock()
	_, err := r.resize(r.usage)
	return err
}

// settle gives back what has not been taken.
func (r *reservation) settle(regularFiles int64) {
	r.mu.Lock()
	r.usage.Reserved = r.usage.Taken
	r.usage.Regular = regularFiles
	r.mu.Unlock()
	_ = r.report() // A tree that is charged too much is still good.
}

// chunk is the unit in which files are read.
const chunk = cache.ChunkSize
