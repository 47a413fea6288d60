package keeper

import (
	"context"
	"math/rand/v2"
	"time"

	"stagefs/internal/base/await"
)

// backoff paces a series of tries, which grow less eager the longer they go on.
type backoff struct{ began time.Time }

func newBackoff() backoff { return backoff{time.Now()} }

func (b backoff) elapsed() time.Duration { return time.Since(b.began) }

// interval is least plus the time spent so far over divisor, up to two seconds.
func (b backoff) interval(divisor int, least time.Duration) time.Duration {
	return min(least+b.elapsed()/time.Duration(divisor), 2*time.Second)
}

func (b backoff) pause(ctx context.Context) { sleep(ctx, jitter(b.interval(10, time.Millisecond))) }

// restarts keeps processes that die at once, one after another, from taking a whole core.
type restarts struct{ shortLives int }

// run calls live, which lasts for as long as one of those processes does.
func (r *restarts) run(ctx context.Context, live func()) {
	began := time.Now()
	live()
	r.shortLives++
	if time.Since(began) > 100*time.Millisecond {
		r.shortLives = 0
	}
	if r.shortLives > 10 {
		sleep(ctx, jitter(min(time.Duration(r.shortLives)*10*time.Millisecond, time.Second)))
	}
}

func jitter(d time.Duration) time.Duration { return d/2 + rand.N(d) }

func sleep(ctx context.Context, d time.Duration) { await.Closed(d, ctx.Done()) }
