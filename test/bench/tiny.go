package main

import (
	"fmt"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"
)

const filesInDir = 1000

// memoryOrigin makes a tmpfs the origin: the simulated one would take an hour over a million files.
func (b *bench) memoryOrigin() (release func()) {
	b.StopOrigin()
	b.Must(unix.Mount("origin", b.Origin, "tmpfs", 0, "nr_inodes=0"))
	return func() { b.Must(unix.Unmount(b.Origin, 0)) }
}

// putTiny makes files of 100 bytes in a directory of the origin, and returns their paths in the mount.
func (b *bench) putTiny(dir string, files int) []string {
	b.Must(os.MkdirAll(filepath.Join(b.Origin, dir), 0o755))
	paths := make([]string, files)
	for i := range paths {
		name := fmt.Sprintf("%s/sample-%07d.jpg", dir, i)
		fd, err := unix.Open(filepath.Join(b.Origin, name), unix.O_CREAT|unix.O_WRONLY|unix.O_CLOEXEC, 0o644)
		b.Must(err)
		b.Must(unix.Ftruncate(fd, 100)) // A hole takes no memory here, and a block in the cache.
		b.Must(unix.Close(fd))
		paths[i] = b.Path(name)
	}
	b.Touched()
	return paths
}

// fill grows the dataset to that many files and caches it. It leaves nothing mounted, and returns
// the files' paths and the cache's size.
func (b *bench) fill(paths []string, files int) ([]string, int64) {
	for len(paths) < files {
		paths = append(paths, b.putTiny(fmt.Sprint("train/", len(paths)), min(filesInDir, files-len(paths)))...)
	}
	b.Mount("--ttl=1h", "--cache-size=90%")
	b.Stagefs("prefetch", b.Path("train"))
	cache := b.Status().Cache
	if cache.Files < int64(files) {
		b.T().Fatalf("only %d of %d files were cached: is the disk short of space or inodes?", cache.Files, files)
	}
	b.Unmount()
	b.WaitForNoProcesses()
	unix.Sync()
	return paths, cache.UsedBytes
}
