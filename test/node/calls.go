package node

import (
	"errors"
	"os"
	"sync"

	"golang.org/x/sys/unix"
)

// Stat is lstat of a path that must exist.
func (n *Node) Stat(path string) (stat unix.Stat_t) {
	n.t.Helper()
	if err := unix.Lstat(path, &stat); err != nil {
		n.t.Fatalf("lstat %q: %v", path, err)
	}
	return stat
}

// Exists reports whether lstat finds a path. Any error but ENOENT ends the test.
func (n *Node) Exists(path string) bool {
	n.t.Helper()
	_, err := os.Lstat(path)
	if !errors.Is(err, unix.ENOENT) {
		n.Must(err)
	}
	return err == nil
}

// Map maps the whole of an open file, shared.
func (n *Node) Map(file *os.File, protection int) []byte {
	n.t.Helper()
	info, err := file.Stat()
	n.Must(err)
	data, err := unix.Mmap(int(file.Fd()), 0, int(info.Size()), protection, unix.MAP_SHARED)
	n.Must(err)
	return data
}

// Fails marks the test as failed unless err is the errno.
func (n *Node) Fails(what string, err error, errno unix.Errno) {
	n.t.Helper()
	if !errors.Is(err, errno) {
		n.t.Errorf("%s gave %v, not %s", what, err, unix.ErrnoName(errno))
	}
}

// Together runs work on that many goroutines, and ends the test if any of them failed.
func (n *Node) Together(count int, work func(worker int) error) {
	n.t.Helper()
	var workers sync.WaitGroup
	failures := make([]error, count)
	for i := range count {
		workers.Go(func() { failures[i] = work(i) })
	}
	workers.Wait()
	n.Must(errors.Join(failures...))
}

// DropPages empties the kernel's page cache of a file.
func (n *Node) DropPages(file *os.File) {
	n.t.Helper()
	n.Must(unix.Fadvise(int(file.Fd()), 0, 0, unix.FADV_DONTNEED))
}
