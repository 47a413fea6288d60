package node

import (
	"errors"
	"os"
	"runtime"
	"slices"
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

// Read returns a file's bytes.
func (n *Node) Read(path string) []byte {
	n.t.Helper()
	data, err := os.ReadFile(path)
	n.Must(err)
	return data
}

// List returns the sorted names in a directory.
func (n *Node) List(path string) []string {
	n.t.Helper()
	entries, err := os.ReadDir(path)
	n.Must(err)
	names := make([]string, len(entries))
	for i, entry := range entries {
		names[i] = entry.Name()
	}
	return names
}

// Open opens a file, creating it as 0644 if the flags say so. It is closed when the test's process ends.
func (n *Node) Open(path string, flags int) *os.File {
	n.t.Helper()
	file, err := os.OpenFile(path, flags, 0o644)
	n.Must(err)
	n.t.Cleanup(func() { runtime.KeepAlive(file) }) // Or the collector would close it early.
	return file
}

// Write writes text to an open file.
func (n *Node) Write(file *os.File, text string) {
	n.t.Helper()
	_, err := file.WriteString(text)
	n.Must(err)
}

// CheckHolds marks the test as failed unless the file at path holds just want.
func (n *Node) CheckHolds(path, want string) {
	n.t.Helper()
	if got, err := os.ReadFile(path); err != nil || string(got) != want {
		n.t.Errorf("%s holds %d bytes, %.40q (%v); want %d, %.40q", path, len(got), got, err, len(want), want)
	}
}

// CheckLists marks the test as failed unless a directory lists just these names, in sorted order.
func (n *Node) CheckLists(path string, want ...string) {
	n.t.Helper()
	if got := n.List(path); !slices.Equal(got, want) {
		n.t.Errorf("%s lists %q, want %q", path, got, want)
	}
}
