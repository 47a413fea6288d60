package main

import (
	"errors"
	"io"
	"os"
	"path/filepath"
	"slices"

	"golang.org/x/sys/unix"
)

const (
	dataDir = "data"
	mib     = 1 << 20
)

func (a *actor) dataset() (names []string) {
	entries, err := os.ReadDir(a.onOrigin(dataDir))
	a.must(err)
	for _, entry := range entries {
		names = append(names, entry.Name())
	}
	return names
}

func (a *actor) pick(names []string) (path string, want []byte) {
	path = filepath.Join(dataDir, names[a.IntN(len(names))])
	return path, a.read(a.onOrigin(path))
}

// dropPages sends the next read past the kernel's memory.
func (a *actor) dropPages(file *os.File) {
	a.must(unix.Fadvise(int(file.Fd()), 0, 0, unix.FADV_DONTNEED))
}

func (a *actor) span(size int) (from, to int) {
	from = a.IntN(size)
	return from, min(size, from+1+a.IntN(mib/4))
}

func (a *actor) checkSpan(file *os.File, want []byte) {
	from, to := a.span(len(want))
	got := make([]byte, to-from)
	a.dropPages(file)
	n, err := file.ReadAt(got, int64(from))
	a.expect(err == nil, "read %s at %d: %d of %d bytes: %v", file.Name(), from, n, len(got), err)
	a.same(file.Name(), got, want[from:to])
}

func readWhole(a *actor) {
	for names := a.dataset(); a.next(); {
		path, want := a.pick(names)
		file := a.open(path, os.O_RDONLY)
		got := make([]byte, len(want)+1)
		n, err := io.ReadFull(file, got)
		a.expect(errors.Is(err, io.ErrUnexpectedEOF), "read %s: %d of %d bytes: %v", path, n, len(want), err)
		a.same(path, got[:n], want)
		a.dropPages(file)
		a.must(file.Close())
	}
}

func readHeld(a *actor) {
	for names := a.dataset(); a.next(); {
		path, want := a.pick(names)
		file := a.open(path, os.O_RDONLY)
		for a.IntN(100) != 0 && a.next() {
			a.checkSpan(file, want)
		}
		a.must(file.Close())
	}
}

// readMapped has the kernel copy out of the mapping. A page fault that hangs then does not
// stop the Go runtime, and one that fails is EFAULT, not SIGBUS.
func readMapped(a *actor) {
	copied, err := unix.MemfdCreate("copied", unix.MFD_CLOEXEC)
	a.must(err)
	for names := a.dataset(); a.next(); {
		path, want := a.pick(names)
		file := a.open(path, os.O_RDONLY)
		mapping, err := unix.Mmap(int(file.Fd()), 0, len(want), unix.PROT_READ, unix.MAP_SHARED)
		a.must(err)
		for a.IntN(100) != 0 && a.next() {
			a.must(unix.Madvise(mapping, unix.MADV_DONTNEED))
			a.dropPages(file)
			from, to := a.span(len(want))
			n, err := unix.Pwrite(copied, mapping[from:to], 0)
			a.expect(n == to-from, "page fault in %s after byte %d: %v", path, from+max(n, 0), err)
			got := make([]byte, n)
			_, err = unix.Pread(copied, got, 0)
			a.must(err)
			a.same("the mapping of "+path, got, want[from:to])
		}
		a.must(unix.Munmap(mapping))
		a.must(file.Close())
	}
}

// list takes a few names a step, so that faults fall in the middle of the stream.
func list(a *actor) {
	for want := a.dataset(); a.next(); {
		dir := a.open(dataDir, os.O_RDONLY|unix.O_DIRECTORY)
		var got []string
		for buffer := make([]byte, 256); ; a.next() {
			n, err := unix.Getdents(int(dir.Fd()), buffer)
			a.must(os.NewSyscallError("getdents", err))
			if n == 0 {
				break
			}
			_, _, got = unix.ParseDirent(buffer[:n], -1, got)
		}
		slices.Sort(got)
		a.expect(slices.Equal(got, want), "listed %q, want %q", got, want)
		a.must(dir.Close())
	}
}

// follow reads a file that another node keeps replacing. An outage may show an old version,
// or ESTALE once that is gone, but never a mix. Every byte of a version is the same.
func follow(a *actor) {
	path := a.workFile("followed")
	size := func(version byte) int { return 1 + int(version)*mib/128 }
	for version := byte(0); a.next(); version++ {
		a.must(os.WriteFile(a.onOrigin(path+".new"), slices.Repeat([]byte{version}, size(version)), 0o666))
		a.must(os.Rename(a.onOrigin(path+".new"), a.onOrigin(path)))
		got, err := os.ReadFile(path)
		if errors.Is(err, unix.ESTALE) {
			continue
		}
		a.must(err)
		a.expect(len(got) > 0, "%s is empty", path)
		a.same(path, got, slices.Repeat(got[:1], size(got[0])))
	}
}
