// Command workload runs one access pattern over a directory and prints the seconds it took.
//
//	workload PATTERN DIR
//
// DIR holds big/ (a few large shards) and small/ (many small files).
package main

import (
	"fmt"
	"io/fs"
	"log"
	"math/rand"
	"os"
	"path/filepath"
	"runtime"
	"sync"
	"syscall"
	"time"
)

var patterns = map[string]func(dir string){
	"stream": stream, "random": random, "mmap": mapped, "small": small, "walk": walk, "write": write,
}

func main() {
	if len(os.Args) != 3 || patterns[os.Args[1]] == nil {
		log.Fatal("usage: workload stream|random|mmap|small|walk|write DIR")
	}
	start := time.Now()
	patterns[os.Args[1]](os.Args[2])
	fmt.Println(time.Since(start).Seconds())
}

// stream reads every shard from start to end, one after the other.
func stream(dir string) {
	buf := make([]byte, 1<<20)
	for _, path := range list(dir, "big") {
		drain(path, buf)
	}
}

// random reads 4 KiB records at seeded offsets of every shard.
func random(dir string) {
	rng, buf := rand.New(rand.NewSource(1)), make([]byte, 4096)
	for _, path := range list(dir, "big") {
		file := must(os.Open(path))
		pages := must(file.Stat()).Size() / 4096
		for range 10000 {
			must(file.ReadAt(buf, rng.Int63n(pages)*4096))
		}
		file.Close()
	}
}

// mapped touches every page of every shard through mmap, as Arrow readers do.
func mapped(dir string) {
	var touched byte
	defer func() { runtime.KeepAlive(touched) }() // Or the compiler drops the reads.
	for _, path := range list(dir, "big") {
		file := must(os.Open(path))
		size := int(must(file.Stat()).Size())
		data := must(syscall.Mmap(int(file.Fd()), 0, size, syscall.PROT_READ, syscall.MAP_SHARED))
		for i := 0; i < size; i += 4096 {
			touched += data[i]
		}
		must(0, syscall.Munmap(data))
		file.Close()
	}
}

// small reads every small file once, shuffled, on four workers, as a data loader does.
func small(dir string) {
	paths := list(dir, "small")
	rand.New(rand.NewSource(1)).Shuffle(len(paths), func(i, j int) { paths[i], paths[j] = paths[j], paths[i] })
	var workers sync.WaitGroup
	for first := range 4 {
		workers.Go(func() {
			buf := make([]byte, 128<<10)
			for i := first; i < len(paths); i += 4 {
				drain(paths[i], buf)
			}
		})
	}
	workers.Wait()
}

// walk stats every small file and one missing name beside it, as an import path search does.
func walk(dir string) {
	for _, path := range list(dir, "small") {
		must(os.Stat(path))
		if _, err := os.Stat(path + ".missing"); !os.IsNotExist(err) {
			log.Fatalf("%s.missing: %v", path, err)
		}
	}
}

// write saves a 32 MiB checkpoint in 64 KiB writes and syncs it.
func write(dir string) {
	file, buf := must(os.Create(filepath.Join(dir, "model.ckpt"))), make([]byte, 64<<10)
	for range 512 {
		must(file.Write(buf))
	}
	must(0, file.Sync())
	must(0, file.Close())
}

func list(dir, sub string) (paths []string) {
	must(0, filepath.WalkDir(filepath.Join(dir, sub), func(path string, entry fs.DirEntry, err error) error {
		if err == nil && !entry.IsDir() {
			paths = append(paths, path)
		}
		return err
	}))
	if len(paths) == 0 {
		log.Fatalf("no files under %s/%s", dir, sub)
	}
	return paths
}

// drain uses raw calls: os.Open would add a poll registration that data loaders do not make.
func drain(path string, buf []byte) {
	fd := must(retry(func() (int, error) { return syscall.Open(path, syscall.O_RDONLY, 0) }))
	for must(retry(func() (int, error) { return syscall.Read(fd, buf) })) > 0 {
	}
	syscall.Close(fd)
}

func retry(call func() (int, error)) (int, error) {
	for {
		if n, err := call(); err != syscall.EINTR {
			return n, err
		}
	}
}

func must[T any](value T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return value
}
