package stagein

import (
	"context"
	"sync"
	"sync/atomic"

	"golang.org/x/sys/unix"
)

// callsAtOnce is how many calls are on the source at a time. Each takes threads and descriptors, and Go
// dies if it is refused a thread, so a job with low limits makes fewer.
var callsAtOnce = sync.OnceValue(func() int {
	const least, most, shareOfLimit = 2, 64, 16
	calls := uint64(most)
	for _, resource := range []int{unix.RLIMIT_NPROC, unix.RLIMIT_NOFILE} {
		var limit unix.Rlimit
		if unix.Getrlimit(resource, &limit) == nil {
			calls = min(calls, limit.Cur/shareOfLimit)
		}
	}
	return int(max(least, calls))
})

// crew does work that makes more work, such as a walk, on a bounded number of goroutines.
type crew struct {
	ctx   context.Context // ends at the first error
	fail  context.CancelCauseFunc
	hands chan struct{}
}

func newCrew(ctx context.Context, size int) crew {
	c := crew{hands: make(chan struct{}, size-1)}
	c.ctx, c.fail = context.WithCancelCause(ctx)
	return c
}

// each calls work for 0 to count-1, and returns the crew's first error. The caller works too, and takes on
// help whenever some is free, so work may call each again without waiting for a goroutine.
func (c crew) each(count int, work func(i int) error) error {
	var next atomic.Int64
	var helpers sync.WaitGroup
	var loop func()
	loop = func() {
		for i := int(next.Add(1)) - 1; i < count && c.ctx.Err() == nil; i = int(next.Add(1)) - 1 {
			if i+1 < count {
				c.recruit(&helpers, loop)
			}
			if err := work(i); err != nil {
				c.fail(err)
			}
		}
	}
	loop()
	helpers.Wait()
	return context.Cause(c.ctx)
}

func (c crew) recruit(helpers *sync.WaitGroup, loop func()) {
	select {
	case c.hands <- struct{}{}:
		helpers.Go(func() {
			loop()
			<-c.hands
		})
	default:
	}
}

func (c crew) dismiss() { c.fail(nil) }

// apart is a crew of the same goroutines whose errors do not end this one's work.
func (c crew) apart() crew {
	c.ctx, c.fail = context.WithCancelCause(c.ctx)
	return c
}
