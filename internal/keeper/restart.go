package keeper

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"os"
	"time"

	"stagefs/internal/cachedir"
	"stagefs/internal/control"
	"stagefs/internal/logs"
)

// search finds a cache's daemon, and starts one whenever there is none. It grows less eager
// the longer it lasts.
type search struct {
	spec      control.CacheSpec
	began     time.Time
	child     *child
	nextStart time.Time
	ownBinary bool // the installed program has let us down, so start the one that is running
}

func newSearch(spec control.CacheSpec) *search { return &search{spec: spec, began: time.Now()} }

// next returns a connection, or the reason that a daemon gave for not serving.
func (s *search) next(ctx context.Context) (*control.Conn, error) {
	for ctx.Err() == nil {
		// A killed daemon's socket may be silent, so the first looks are short.
		look, cancel := context.WithTimeout(ctx, s.patience(2, 50*time.Millisecond))
		conn, err := s.spec.Address.Dial(look, uint32(os.Geteuid()))
		cancel()
		if !errors.Is(err, control.ErrNoDaemon) {
			return conn, err
		}
		if err := s.startDaemon(); err != nil {
			return nil, err
		}
		s.pause(ctx)
	}
	return nil, fmt.Errorf("%w for the cache directory %s. See %s", control.ErrNoDaemon, s.spec.Dir, cachedir.LogPath(string(s.spec.Dir)))
}

func (s *search) startDaemon() (err error) {
	if s.child != nil {
		var ended bool
		if ended, err = s.child.ended(); !ended {
			return nil
		}
		s.child = nil
	}
	if err == nil && time.Now().After(s.nextStart) {
		s.nextStart = time.Now().Add(jitter(s.patience(2, 10*time.Millisecond)))
		s.child, err = startDaemon(s.spec, s.ownBinary)
	}
	return err
}

// patience is least plus a share of the time spent so far, up to two seconds.
func (s *search) patience(share, least time.Duration) time.Duration {
	return min(least+time.Since(s.began)/share, 2*time.Second)
}

func (s *search) pause(ctx context.Context) { sleep(ctx, jitter(s.patience(10, time.Millisecond))) }

func jitter(d time.Duration) time.Duration { return d/2 + rand.N(d) }

func sleep(ctx context.Context, d time.Duration) {
	select {
	case <-time.After(d):
	case <-ctx.Done():
	}
}

// attachFirst gives up at the first refusal, since the user is still there to hear it.
func (k *Keeper) attachFirst() (*link, error) {
	ctx, cancel := context.WithTimeout(k.ctx, attachLimit)
	defer cancel()
	for s := newSearch(k.inForce); ; s.pause(ctx) {
		conn, err := s.next(ctx)
		if err != nil {
			return nil, err
		}
		l, err := k.attach(conn, false)
		if l != nil {
			return l, nil
		}
		_ = conn.Close()
		if k.ended {
			return nil, fmt.Errorf("the mount of %s was unmounted before it was ready", k.options.Mount.Origin)
		}
		if _, refused := errors.AsType[control.Refusal](err); refused {
			return nil, err
		}
	}
}

// keep follows one daemon after another until the mount ends.
func (k *Keeper) keep(l *link) {
	defer close(k.done)
	for shortLives := 0; l != nil; l = k.resume() {
		began := time.Now()
		if k.follow(l); k.ended {
			return
		}
		// Daemons that die at once, one after another, must not take a whole core.
		if shortLives++; time.Since(began) > 100*time.Millisecond {
			shortLives = 0
		}
		if shortLives > 10 {
			sleep(k.ctx, jitter(min(time.Duration(shortLives)*10*time.Millisecond, time.Second)))
		}
	}
}

// resume tries for as long as the keeper lives: the job's calls wait meanwhile.
func (k *Keeper) resume() *link {
	var log *slog.Logger
	for s := newSearch(k.inForce); k.ctx.Err() == nil && !k.ended; s.pause(k.ctx) {
		conn, err := s.next(k.ctx)
		if err == nil {
			var l *link
			if l, err = k.attach(conn, true); l != nil {
				return l
			}
			_ = conn.Close()
		}
		s.ownBinary = s.ownBinary || err != nil && (conn == nil || errors.As(err, new(control.Refusal)))
		if err == nil || k.ctx.Err() != nil || time.Since(s.began) < time.Second {
			continue
		}
		if log == nil {
			file := logs.Open(k.logPath())
			defer file.Close()
			log = slog.New(file.Handler(k.options.Mount.LogLevel))
		}
		log.Error("no daemon takes the mount; calls wait while the keeper tries again", "mount", string(k.options.Mount.Point), "error", err)
	}
	return nil
}
