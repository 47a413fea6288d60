package stagein

import (
	"cmp"
	"context"
	"fmt"
	"path"
	"runtime"
	"slices"

	"golang.org/x/sync/semaphore"
	"golang.org/x/sys/unix"

	"stagefs/internal/sys/copying"
	"stagefs/internal/sys/diskfile"
	"stagefs/internal/treedir"
)

const (
	privateDirectory = 0o700
	// deniedMode is that of an empty file or directory which stands for one that the user may not read.
	deniedMode = 0
)

// room is what an entry takes on the cache's disk. The holes of a sparse file take nothing.
func (e entry) room() treedir.Size {
	const inInode = 60 // the longest symbolic link that needs no block
	room := treedir.Size{Files: 1}
	switch a := e.attr; {
	case a.IsDir():
		room.Bytes = diskfile.WholeBlocks(1)
	case e.denied, a.Kind() == unix.S_IFLNK && a.Size < inInode:
	case a.MayBeOnTape():
		room.Bytes = diskfile.WholeBlocks(a.Blocks * 512)
	default:
		room.Bytes = diskfile.WholeBlocks(a.Size)
	}
	return room
}

func roomOf(entries []*entry) (total treedir.Size) {
	for _, e := range entries {
		total = plus(total, e.room())
	}
	return total
}

// isCopied is false for sockets and devices, which mean nothing on another file system.
func (e entry) isCopied() bool {
	return slices.Contains([]uint32{unix.S_IFDIR, unix.S_IFREG, unix.S_IFLNK, unix.S_IFIFO}, e.attr.Kind())
}

// copyPlan sorts the entries of a directory by how they are made.
type copyPlan struct {
	directories []*entry // each before its contents
	files       []*entry
	links       []hardLink
	frame       treedir.Size // the room of the directories, with all their names
	warnings    []string
}

// hardLink is a further name of a file.
type hardLink struct{ name, first *entry }

func planCopy(entries []*entry) (p copyPlan) {
	const nameCost = 32 // in a directory's blocks, which are not full
	type inode struct {
		device      uint32
		number      uint64
		size, ctime int64
	}
	first := map[inode]*entry{}
	var denied, special []*entry
	var names int64
	for _, e := range entries {
		names += nameCost + 2*int64(len(path.Base(e.path)))
		id := inode{e.attr.Dev, e.attr.Ino, e.attr.Size, e.attr.Ctime}
		switch {
		case !e.isCopied():
			special = append(special, e)
		case e.attr.IsDir():
			p.directories = append(p.directories, e)
			p.frame = plus(p.frame, e.room())
		case first[id] != nil:
			p.links = append(p.links, hardLink{e, first[id]})
		default:
			p.files = append(p.files, e)
			if e.attr.Nlink > 1 && e.attr.IsRegular() {
				first[id] = e
			}
		}
		if e.denied {
			denied = append(denied, e)
		}
	}
	p.frame.Bytes += diskfile.WholeBlocks(names)
	p.warnings = slices.Concat(someOf(denied, "you may not read %s, so neither can the job"), someOf(special, "sockets and devices are left out: %s"))
	return p
}

// someOf gives a warning that names the first of the entries, if there are any.
func someOf(entries []*entry, format string) []string {
	if len(entries) == 0 {
		return nil
	}
	first := slices.MinFunc(entries, func(a, b *entry) int { return cmp.Compare(a.path, b.path) })
	names := fmt.Sprintf("%q", first.path)
	if len(entries) > 1 {
		names += fmt.Sprintf(" and %d more", len(entries)-1)
	}
	return []string{fmt.Sprintf(format, names)}
}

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
