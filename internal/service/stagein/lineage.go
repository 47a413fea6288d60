package stagein

import (
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/binary"
	"encoding/gob"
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

// fingerprints is a sorted set of hashes, each of a path and its attributes. It tells whether a file has
// changed, and takes 8 bytes for each, however long the names are.
type fingerprints []uint64

func fingerprint(path string, attributes ...int64) uint64 {
	text := make([]byte, 0, 256)
	for _, number := range attributes {
		text = binary.LittleEndian.AppendUint64(text, uint64(number))
	}
	sum := sha256.Sum256(append(text, path...))
	return binary.LittleEndian.Uint64(sum[:])
}

func (f fingerprints) equal(other fingerprints) bool { return slices.Equal(f, other) }

func (f fingerprints) has(wanted uint64) bool {
	_, found := slices.BinarySearch(f, wanted)
	return found
}

// manifest is stored as gob. Damage to it can only make a tree seem changed.
type manifest struct {
	Source       fingerprints // of the source before it was read
	Local        fingerprints // of the copy when it was finished
	Files, Bytes int64        // of the copy's regular files
	Warnings     []string     // about what the copy lacks, which every job is told
}

func readManifest(g treedir.Generation) (m manifest, err error) {
	content, err := os.ReadFile(g.Manifest())
	if err == nil {
		err = gob.NewDecoder(bytes.NewReader(content)).Decode(&m)
	}
	return m, err
}

func (m manifest) write(g treedir.Generation) error {
	var content bytes.Buffer
	if err := gob.NewEncoder(&content).Encode(m); err != nil {
		return err
	}
	return g.WriteManifest(content.Bytes())
}
