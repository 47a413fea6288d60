package stagein

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"sync"

	"golang.org/x/sys/unix"

	"stagefs/internal/service/keeper"
	"stagefs/internal/sys/await"
	"stagefs/internal/sys/copying"
	"stagefs/internal/treedir"
	"stagefs/internal/unpack"
)

// maker makes one generation.
type maker struct {
	request Request
	from    *source
	wanted  *listing
	base    finished // make releases it
}

// make gives errLostRace if another job has taken the number.
func (m maker) make(ctx context.Context, number int) (*Tree, error) {
	r := m.request
	note := treedir.Note{Source: []byte(r.Source), At: []byte(r.At)}
	if m.from.archive != "" { // Nothing is linked, so the old room can go to the new tree.
		m.base.release()
		m.base = finished{}
	} else if m.base.hold != nil {
		note.Base = m.base.Name()
	}
	defer m.base.release()
	daemon := keeper.NewMember(r.Cache, r.Source)
	defer daemon.Close()
	g, hold, err := begin(ctx, daemon, r, number, note)
	if err != nil {
		return nil, err
	}
	stopBeating := everyBeat(func() { _ = g.Touch() })
	made, err := m.fill(ctx, g, newReservation(ctx, daemon, g))
	if err != nil {
		stopBeating()
		_ = hold.Close()
		g.Remove()
		return nil, explainLocal(err)
	}
	tree := newTree(g, hold, made)
	tree.Fetched = m.from.progress.Progress().Bytes
	tree.Warnings = append(daemon.Warnings, made.Warnings...)
	tree.sealed = sync.OnceValue(func() error {
		defer stopBeating()
		return seal(g, hold, made)
	})
	go func() { _ = tree.sealed() }() // Close gives the error.
	return tree, nil
}

// begin makes the generation's directory. If the disk is too full even for that, a daemon first
// evicts down to --min-free.
func begin(ctx context.Context, daemon *keeper.Member, r Request, number int, note treedir.Note) (treedir.Generation, *os.File, error) {
	g, hold, err := treedir.Begin(string(r.Cache.Dir), r.key(), number, note)
	if errors.Is(err, unix.ENOSPC) && daemon.Start(ctx) == nil && !await.Closed(2*beat, ctx.Done()) {
		g, hold, err = treedir.Begin(string(r.Cache.Dir), r.key(), number, note)
	}
	if errors.Is(err, fs.ErrExist) {
		err = errLostRace
	}
	return g, hold, explainLocal(err)
}

// explainLocal adds the fix to an error that only a write to the cache's disk can give.
func explainLocal(err error) error {
	switch {
	case errors.Is(err, unix.ENOSPC), errors.Is(err, unix.EDQUOT):
		return fmt.Errorf("%w: %w. Choose another disk with --cache-dir", ErrNoRoom, err)
	case errors.Is(err, unix.EFBIG):
		return fmt.Errorf("%w. Raise `ulimit -f`, or choose another disk with --cache-dir", err)
	}
	return err
}

// everyBeat calls work until stop, which waits for a call that is running.
func everyBeat(work func()) (stop func()) {
	stopped := make(chan struct{})
	var running sync.WaitGroup
	running.Go(func() {
		for !await.Closed(beat, stopped) {
			work()
		}
	})
	return func() {
		close(stopped)
		running.Wait()
	}
}

// fill puts the files in a generation, and returns its manifest.
func (m maker) fill(ctx context.Context, g treedir.Generation, room *reservation) (made manifest, err error) {
	if err := m.makeTop(g.Files()); err != nil {
		return made, err
	}
	stopReporting := everyBeat(func() { _ = room.report() })
	var warnings []string
	if m.from.archive != "" {
		warnings, err = m.unpack(ctx, g.Files(), room)
	} else {
		warnings, err = m.copyDirectory(ctx, g.Files(), room)
	}
	stopReporting()
	if err != nil {
		return made, err
	}
	if err := adapt(g.Files(), m.request); err != nil {
		return made, err
	}
	made, err = surveyLocal(g.Files())
	room.settle(made.Files)
	made.Source, made.Warnings = m.wanted.fingerprints, warnings
	return made, err
}

func (m maker) makeTop(path string) error {
	const mode = 0o755 // as for a directory that an archive only implies
	owner := m.request.reader()
	if err := os.Mkdir(path, mode); err != nil {
		return err
	}
	return cmp.Or(os.Lchown(path, int(owner.UID), int(owner.GID)), os.Chmod(path, mode))
}

func (m maker) unpack(ctx context.Context, top string, room *reservation) (warnings []string, err error) {
	into, err := os.OpenRoot(top)
	if err != nil {
		return nil, err
	}
	defer into.Close()
	surveyed := *m.wanted.entries[0]
	await.Closed(m.wanted.settlesIn(surveyed.attr), ctx.Done())
	archive, err := m.from.open(surveyed)
	if err != nil {
		return nil, err
	}
	defer archive.file.Close()
	m.from.progress.Set(copying.Progress{TotalBytes: archive.attr.Size})
	warnings, err = unpack.Extract(ctx, unpack.Options{Archive: archive, Size: archive.attr.Size, Into: into, Room: room, Act: m.request.User.Act})
	// An archive that is being written also seems damaged, so this comes first.
	if changed := archive.confirm(); err == nil || errors.Is(changed, errChanging) {
		err = changed
	}
	return warnings, err
}

// seal makes a generation whole. Its manifest must not reach the disk before its data, or a power cut
// could leave files of the right length that hold zeros. The sync goes through the hold, because that
// is told of every failure to write since it was opened.
func seal(g treedir.Generation, hold *os.File, made manifest) error {
	conn, err := hold.SyscallConn() // Unlike Fd, it is safe against a Close that has stopped waiting.
	if err == nil {
		_ = conn.Control(func(fd uintptr) { err = unix.Syncfs(int(fd)) })
	}
	if err != nil {
		return err
	}
	_ = made.write(g) // Without it, the next job makes the tree anew.
	return nil
}
