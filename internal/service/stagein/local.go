package stagein

import (
	"context"
	"errors"
	"os"
	"path"
	"runtime"
	"slices"
	"sync"

	"golang.org/x/sys/unix"
)

// namesPerBatch lets several cores share a large directory.
const namesPerBatch = 1024

// localName is one name of a tree on the cache's disk.
type localName struct {
	dir  int // a descriptor of the directory that holds it
	name string
	path string // from the top, which is "."
	stat unix.Stat_t
}

func (n *localName) kind() uint32 { return n.stat.Mode & unix.S_IFMT }

// localFingerprint leaves out the ctime, which moves whenever another generation links the file or goes.
func localFingerprint(path string, stat *unix.Stat_t) uint64 {
	return fingerprint(path, int64(stat.Mode), stat.Size, stat.Mtim.Sec, stat.Mtim.Nsec)
}

// walkLocal shows visit every name of a tree, some of one directory at a time, on several goroutines.
func walkLocal(top string, visit func([]localName) error) error {
	w := localWalk{crew: newCrew(context.Background(), min(4*runtime.GOMAXPROCS(0), callsAtOnce())), visit: visit}
	defer w.crew.dismiss()
	first := localName{dir: unix.AT_FDCWD, name: top, path: "."}
	if err := unix.Lstat(top, &first.stat); err != nil {
		return err
	}
	return w.take([]localName{first})
}

type localWalk struct {
	crew  crew
	visit func([]localName) error
}

func (w localWalk) take(names []localName) error {
	if err := w.visit(names); err != nil {
		return err
	}
	names = slices.DeleteFunc(names, func(n localName) bool { return n.kind() != unix.S_IFDIR })
	return w.crew.each(len(names), func(i int) error { return about(names[i].path, w.enter(&names[i])) })
}

func (w localWalk) enter(directory *localName) error {
	fd, err := unix.Openat(directory.dir, directory.name, unix.O_RDONLY|unix.O_DIRECTORY|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0)
	if errors.Is(err, unix.EACCES) && directory.stat.Mode&^unix.S_IFMT == deniedMode {
		return nil
	}
	if err != nil {
		return err
	}
	open := os.NewFile(uintptr(fd), directory.path)
	defer open.Close()
	names, err := open.Readdirnames(0)
	if err != nil {
		return err
	}
	batches := slices.Collect(slices.Chunk(names, namesPerBatch))
	return w.crew.each(len(batches), func(batch int) error {
		found := make([]localName, len(batches[batch]))
		for i, name := range batches[batch] {
			found[i] = localName{dir: fd, name: name, path: path.Join(directory.path, name)}
			if err := unix.Fstatat(fd, name, &found[i].stat, unix.AT_SYMLINK_NOFOLLOW); err != nil {
				return about(found[i].path, err)
			}
		}
		return w.take(found)
	})
}

// surveyLocal gives the part of a manifest that describes the copy.
func surveyLocal(top string) (m manifest, err error) {
	var mu sync.Mutex
	err = walkLocal(top, func(names []localName) error {
		part := manifest{Local: make(fingerprints, len(names))}
		for i := range names {
			n := &names[i]
			part.Local[i] = localFingerprint(n.path, &n.stat)
			if n.kind() == unix.S_IFREG {
				part.Files++
				part.Bytes += n.stat.Size
			}
		}
		mu.Lock()
		defer mu.Unlock()
		m.Local = append(m.Local, part.Local...)
		m.Files += part.Files
		m.Bytes += part.Bytes
		return nil
	})
	slices.Sort(m.Local)
	return m, err
}
