package main

import (
	"errors"
	"fmt"
	"io/fs"
	"log"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strconv"
	"sync/atomic"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"

	"stagefs/test/node"
)

// workerName is what this program is called when it does the access patterns that test/workload lacks.
const workerName = "bench-worker"

// work does one pattern and prints the seconds that it took:
//
//	read DIR READERS SEED              every file once, shuffled
//	drop DIR                           every file's pages out of memory
//	stream-out MIB                     one large file in TMPDIR
//	small-out COUNT                    files of 16 KiB in TMPDIR
//	fill DIR FILES WRITES SIZE DIRS    files that stay, in that many new directories or else in DIR itself
func work(args []string) {
	number := func(at int) int {
		n, err := strconv.Atoi(args[at])
		if err != nil {
			log.Fatal(err)
		}
		return n
	}
	var err error
	var took float64
	switch args[0] {
	case "read":
		paths := filesUnder(args[1])
		shuffle(paths, number(3))
		took = timed(func() { err = readAll(paths, number(2)) })
	case "drop":
		took = timed(func() { err = drop(filesUnder(args[1])) })
	case "stream-out":
		took, err = writeFiles(1, number(1), node.MiB)
	case "small-out":
		took, err = writeFiles(number(1), 1, 16*node.KiB)
	case "fill":
		took, err = fill(args[1], number(2), number(3), number(4), number(5))
	default:
		err = fmt.Errorf("no pattern is called %q", args[0])
	}
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(took)
}

func filesUnder(dir string) (paths []string) {
	err := filepath.WalkDir(dir, func(path string, entry fs.DirEntry, err error) error {
		if err == nil && entry.Type().IsRegular() {
			paths = append(paths, path)
		}
		return err
	})
	if err != nil {
		log.Fatal(err)
	}
	return paths
}

func shuffle(paths []string, seed int) {
	rand.New(rand.NewPCG(uint64(seed), 0)).Shuffle(len(paths), func(i, j int) { paths[i], paths[j] = paths[j], paths[i] })
}

func readAll(paths []string, readers int) error {
	var group errgroup.Group
	var next atomic.Int64
	for range readers {
		group.Go(func() error {
			buffer := make([]byte, 256*node.KiB)
			for i := next.Add(1); i <= int64(len(paths)); i = next.Add(1) {
				if err := withFile(paths[i-1], func(fd int) error { return drain(fd, buffer) }); err != nil {
					return err
				}
			}
			return nil
		})
	}
	return group.Wait()
}

// withFile uses raw calls: os.Open would add a poll registration that data loaders do not make.
func withFile(path string, use func(fd int) error) error {
	fd, err := unix.Open(path, unix.O_RDONLY|unix.O_CLOEXEC, 0)
	for err == unix.EINTR {
		fd, err = unix.Open(path, unix.O_RDONLY|unix.O_CLOEXEC, 0)
	}
	if err == nil {
		err = errors.Join(use(fd), unix.Close(fd))
	}
	if err != nil {
		return fmt.Errorf("%s: %w", path, err)
	}
	return nil
}

func drain(fd int, buffer []byte) error {
	for {
		if n, err := unix.Read(fd, buffer); err != unix.EINTR && n <= 0 {
			return err
		}
	}
}

func drop(paths []string) error {
	for _, path := range paths {
		err := withFile(path, func(fd int) error { return unix.Fadvise(fd, 0, 0, unix.FADV_DONTNEED) })
		if err != nil && !errors.Is(err, unix.ENOENT) { // A cache's files come and go.
			return err
		}
	}
	return nil
}

// writeFiles does not sync, because programs do not sync temporary files.
func writeFiles(files, writes, size int) (took float64, err error) {
	dir, err := os.MkdirTemp("", "")
	if err != nil {
		return 0, err
	}
	took, err = fill(dir, files, writes, size, 0)
	return took, errors.Join(err, os.RemoveAll(dir))
}

func fill(dir string, files, writes, size, dirs int) (took float64, err error) {
	data := node.Random(size)
	took = timed(func() {
		for i := 0; i < dirs && err == nil; i++ {
			err = os.Mkdir(filepath.Join(dir, strconv.Itoa(i)), 0o755)
		}
		for i := 0; i < files && err == nil; i++ {
			place := dir
			if dirs > 0 {
				place = filepath.Join(dir, strconv.Itoa(i*dirs/files))
			}
			err = writeFile(filepath.Join(place, strconv.Itoa(i)), data, writes)
		}
	})
	return took, err
}

func writeFile(path string, data []byte, times int) error {
	file, err := os.Create(path)
	if err != nil {
		return err
	}
	for i := 0; i < times && err == nil; i++ {
		_, err = file.Write(data)
	}
	return errors.Join(err, file.Close())
}
