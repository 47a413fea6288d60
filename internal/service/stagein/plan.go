package stagein

import (
	"cmp"
	"fmt"
	"path"
	"slices"

	"golang.org/x/sys/unix"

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
