package stagein

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"stagefs/internal/sys/await"
	"stagefs/internal/sys/copying"
	"stagefs/internal/treedir"
)

// lineage is the generations of one tree.
type lineage struct {
	cacheDir, key string
	progress      *copying.Counter
}

// finished is a whole generation that this process holds. The zero value is none.
type finished struct {
	treedir.Generation
	hold     *os.File
	manifest manifest
}

// last returns the newest whole generation, if there is one, and the number for the next. It first
// waits for one that another job is making, and calls goOn at each beat of that wait.
func (l lineage) last(ctx context.Context, goOn func() error) (_ finished, next int, _ error) {
	all, err := treedir.List(l.cacheDir)
	if err != nil {
		return finished{}, 0, fmt.Errorf("%w. Choose another disk with --cache-dir", err)
	}
	all = slices.DeleteFunc(all, func(g treedir.Generation) bool { return g.Key() != l.key })
	if len(all) == 0 {
		return finished{}, 1, nil
	}
	next = all[0].Number() + 1
	if err := l.awaitMaker(ctx, all[0], goOn); err != nil {
		return finished{}, 0, err
	}
	for _, g := range all {
		if found, err := take(g); err == nil {
			return found, next, nil
		}
	}
	return finished{}, next, nil
}

// awaitMaker returns when a generation is whole, or its maker has ended or been suspended.
func (l lineage) awaitMaker(ctx context.Context, g treedir.Generation, goOn func() error) error {
	var lastBeat time.Time
	missed := 0
	for looks := 1; !g.Whole() && g.Held() && missed < stalledBeats; looks++ {
		if await.Closed(lookPause, ctx.Done()) {
			return context.Cause(ctx)
		}
		if looks%int(beat/lookPause) != 0 {
			continue
		}
		missed++
		if used := g.Used(); !used.Equal(lastBeat) {
			lastBeat, missed = used, 0
		}
		note, _ := g.ReadNote()
		l.progress.Set(copying.Progress{Bytes: note.Taken.Bytes, TotalBytes: note.Reserved.Bytes})
		if err := goOn(); err != nil {
			return err
		}
	}
	return nil
}

// take holds a generation, and reads its manifest.
func take(g treedir.Generation) (found finished, err error) {
	found.Generation = g
	await.Until(probeLimit, func() bool {
		found.hold, err = g.Hold()
		return !errors.Is(err, unix.EWOULDBLOCK) || !g.Whole() // A removal begins with the manifest.
	})
	if err == nil {
		_, err = g.ReadNote() // Without it, the ledger would not charge for the tree.
	}
	if err == nil {
		found.manifest, err = readManifest(g)
	}
	if err != nil {
		found.release()
	}
	return found, err
}

// isIntact reports whether the disk still has all that was put there, and nothing else.
func (f finished) isIntact() bool {
	if f.hold == nil {
		return false
	}
	now, err := surveyLocal(f.Files())
	return err == nil && now.Local.equal(f.manifest.Local)
}

func (f finished) release() { _ = f.hold.Close() }
