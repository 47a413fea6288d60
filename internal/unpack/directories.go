package unpack

import (
	"errors"
	"fmt"
	"os"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"stagefs/internal/sys/diskfile"
)

const (
	defaultDirectoryMode = 0o755
	// maxOpen leaves most of a ulimit -n of 1024 to others.
	maxOpen = 64
	// maxLinks is how many symbolic links the kernel follows in one path.
	maxLinks = 40
)

var errOutside = errors.New("it leads outside the archive's tree; make the archive from a directory that holds all of its files")

// dentry is a name in a directory. An empty name stands for the directory itself.
type dentry struct {
	parent *dir
	name   string
}

// dir is a directory that has been made. Only these are remembered, so memory does not grow with files.
type dir struct {
	dentry
	depth   int
	entries int64 // the bytes that its names take

	// A directory that the archive lists gets these at the end. Making its members would change
	// its time, and may need rights that it is not to keep.
	listed bool
	mode   uint32
	mtime  time.Time
}

func (d *dir) path() string {
	if d.parent == nil {
		return "."
	}
	return d.parent.path() + "/" + d.name
}

// grow counts a new name, and returns the room that it needs. In ext4 a name takes 8 bytes and
// its length in whole words. A directory that outgrows one block gets an index, and its blocks
// may then be only half full.
func (d *dir) grow(name string) int64 {
	const dots, index = 64, diskfile.BlockSize
	size := func() int64 {
		if d.entries+dots <= diskfile.BlockSize {
			return diskfile.BlockSize
		}
		return index + diskfile.WholeBlocks(2*d.entries)
	}
	before := size()
	d.entries += int64(8 + (len(name)+3)&^3)
	return size() - before
}

// locate returns where a member's name belongs, and makes the directories above it.
func (t *tree) locate(path string) (dentry, error) {
	if len(path) > maxPath {
		return dentry{}, fmt.Errorf("its name is longer than the limit of %d bytes; shorten it", maxPath)
	}
	at := dentry{parent: t.top}
	links := 0
	for name := range strings.SplitSeq(path, "/") {
		switch name {
		case "", ".":
			continue
		case "..":
			return dentry{}, errOutside
		}
		parent, err := t.enter(at, &links)
		if err != nil {
			return dentry{}, err
		}
		if len(name) > maxName {
			return dentry{}, fmt.Errorf("a part of its name is longer than the limit of %d bytes; shorten it", maxName)
		}
		at = dentry{parent, name}
	}
	return at, nil
}

// enter returns the directory that a name leads to, and makes it if there is no such name.
func (t *tree) enter(at dentry, links *int) (*dir, error) {
	switch at.name {
	case "", ".":
		return at.parent, nil
	case "..":
		if at.parent == t.top {
			return nil, errOutside
		}
		return at.parent.parent, nil
	}
	if d := t.directories[at]; d != nil {
		return d, nil
	}
	t.trimOpen()
	target := make([]byte, maxPath)
	var length int
	err := t.in(at.parent, func(parent int) (err error) {
		length, err = unix.Readlinkat(parent, at.name, target)
		return err
	})
	switch err {
	case nil:
		return t.follow(at.parent, string(target[:length]), links)
	case unix.ENOENT:
		return t.makeDirectory(at)
	case unix.EINVAL:
		return nil, fmt.Errorf("%q on its path is not a directory; make the archive again", at.name)
	}
	return nil, err
}

// follow returns the directory that a symbolic link in d leads to.
func (t *tree) follow(d *dir, target string, links *int) (_ *dir, err error) {
	*links++
	if *links > maxLinks {
		return nil, errors.New("the symbolic links on its path form a loop; make the archive again")
	}
	if strings.HasPrefix(target, "/") {
		return nil, errOutside
	}
	for name := range strings.SplitSeq(target, "/") {
		if d, err = t.enter(dentry{d, name}, links); err != nil {
			return nil, err
		}
	}
	return d, nil
}

func (t *tree) makeDirectory(at dentry) (*dir, error) {
	if at.parent.depth == maxDepth {
		return nil, fmt.Errorf("it lies deeper than the limit of %d directories; flatten the tree", maxDepth)
	}
	err := t.create(at, diskfile.BlockSize, 1, func(parent int) error {
		if err := unix.Mkdirat(parent, at.name, defaultDirectoryMode); err != nil {
			return err
		}
		return unix.Fchmodat(parent, at.name, defaultDirectoryMode, 0)
	})
	if err != nil {
		return nil, err
	}
	at.name = strings.Clone(at.name) // A part of the member's name would keep all of it in memory.
	d := &dir{dentry: at, depth: at.parent.depth + 1}
	t.directories[at] = d
	return d, nil
}

func (t *tree) describeDirectory(at dentry, m member) (err error) {
	d := t.directories[at]
	if at.name == "" {
		d = at.parent
	}
	if d == nil {
		if d, err = t.makeDirectory(at); err != nil {
			return err
		}
	}
	if !d.listed {
		t.listed = append(t.listed, d)
	}
	d.listed, d.mode, d.mtime = true, m.mode&keptBits|unix.S_IRUSR|unix.S_IXUSR, m.mtime
	return nil
}

// finish gives the listed directories their modes and times.
func (t *tree) finish() error {
	for _, d := range t.listed {
		t.trimOpen()
		at := d.dentry
		if d == t.top {
			at = dentry{d, "."}
		} else if t.directories[at] != d { // A later member has replaced it.
			continue
		}
		err := t.in(at.parent, func(parent int) error {
			if err := unix.Fchmodat(parent, at.name, d.mode, 0); err != nil {
				return err
			}
			return setTime(parent, at.name, d.mtime)
		})
		if err != nil {
			return fmt.Errorf("set the mode and time of %q: %w", d.path(), err)
		}
		if err := t.ctx.Err(); err != nil {
			return err
		}
	}
	return nil
}

// in runs call with a directory's descriptor, which stays open for the next time.
func (t *tree) in(d *dir, call func(fd int) error) error {
	if t.open[d] == nil {
		// O_NONBLOCK spares the calls with which package os would set it and clear it again.
		file, err := t.root.OpenFile(d.path(), os.O_RDONLY|unix.O_DIRECTORY|unix.O_NONBLOCK, 0)
		if err != nil {
			return err
		}
		t.open[d] = file
	}
	return call(int(t.open[d].Fd()))
}

// trimOpen is called only where no descriptor is in use.
func (t *tree) trimOpen() {
	if len(t.open) >= maxOpen {
		t.closeDirectories()
	}
}

func (t *tree) closeDirectories() {
	for _, file := range t.open {
		file.Close()
	}
	clear(t.open)
}
