package stagein

import (
	"cmp"
	"context"
	"runtime"
	"slices"

	"golang.org/x/sync/semaphore"
	"golang.org/x/sys/unix"

	"stagefs/internal/sys/copying"
	"stagefs/internal/treedir"
)

func (m maker) copyDirectory(ctx context.Context, top string, room *reservation) (warnings []string, err error) {
	into, err := openTop(top)
	if err != nil {
		return nil, err
	}
	defer unix.Close(into)
	c := copier{from: m.from, wanted: m.wanted, into: into, room: room, crew: newCrew(ctx, callsAtOnce()), user: m.request.User}
	c.memory = semaphore.NewWeighted(bytesAtOnce)
	defer c.crew.dismiss()
	plan := planCopy(m.wanted.entries)
	total := plus(plan.frame, roomOf(plan.files))
	if m.base.hold == nil { // If it cannot fit, nothing is evicted and nothing made.
		if err := room.Expect(total.Bytes, total.Files); err != nil {
			return nil, err
		}
	}
	if err := room.Take(plan.frame.Bytes, plan.frame.Files); err != nil {
		return nil, err
	}
	if err := c.makeDirectories(plan.directories[1:]); err != nil {
		return nil, err
	}
	missing, shared := m.linkUnchanged(c, plan.files)
	if err := room.share(shared); err != nil {
		return nil, err
	}
	m.base.release() // Unless a job uses it, the room of its changed files can go to their successors.

	progress := copying.Progress{TotalFiles: int64(len(missing))}
	for _, e := range missing {
		if e.attr.IsRegular() && !e.denied {
			progress.TotalBytes += e.attr.Size
		}
	}
	if err := room.Expect(total.Bytes, total.Files); err != nil {
		return nil, err
	}
	m.from.progress.Set(progress)
	if err := c.copyAll(missing); err != nil {
		return nil, err
	}
	if err := c.linkAll(plan.links); err != nil {
		return nil, err
	}
	return plan.warnings, c.finishDirectories(plan.directories)
}

func openTop(path string) (int, error) {
	return unix.Open(path, unix.O_PATH|unix.O_DIRECTORY|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0)
}

// linkUnchanged links the files that the base generation has, if both the source and the disk still
// have them as its manifest says. It returns the others, and the room of those that it has linked.
func (m maker) linkUnchanged(c copier, files []*entry) (missing []*entry, shared treedir.Size) {
	if m.base.hold == nil {
		return files, shared
	}
	base, err := openTop(m.base.Files())
	if err != nil {
		return files, shared
	}
	defer unix.Close(base)
	linked := make([]bool, len(files))
	local := newCrew(c.crew.ctx, runtime.GOMAXPROCS(0))
	defer local.dismiss()
	_ = local.each(len(files), func(i int) error { // If the work has been ended, the next step says so.
		e := files[i]
		var stat unix.Stat_t
		linked[i] = m.base.manifest.Source.has(e.fingerprint()) &&
			unix.Fstatat(base, e.path, &stat, unix.AT_SYMLINK_NOFOLLOW) == nil &&
			m.base.manifest.Local.has(localFingerprint(e.path, &stat)) &&
			unix.Linkat(base, e.path, c.into, e.path, 0) == nil
		return nil
	})
	for i, e := range files {
		if linked[i] {
			shared = plus(shared, e.room())
		} else {
			missing = append(missing, e)
		}
	}
	return missing, shared
}

func (c copier) makeDirectories(directories []*entry) error {
	return c.user.Act(func() error {
		for _, e := range directories {
			if err := cmp.Or(unix.Mkdirat(c.into, e.path, privateDirectory), c.crew.ctx.Err()); err != nil {
				return about(e.path, err)
			}
		}
		return nil
	})
}

// linkAll copies a name whose first has gone from the source, or has all the links that the disk allows.
func (c copier) linkAll(links []hardLink) error {
	var rest []*entry
	for _, link := range links {
		if unix.Linkat(c.into, link.first.path, c.into, link.name.path, 0) != nil {
			rest = append(rest, link.name)
		}
	}
	return c.copyAll(rest)
}

// finishDirectories goes from the inside out, since a directory's mode may close it.
func (c copier) finishDirectories(directories []*entry) error {
	for _, e := range slices.Backward(directories) {
		if err := c.finish(*e); err != nil {
			return about(e.path, err)
		}
	}
	return nil
}
