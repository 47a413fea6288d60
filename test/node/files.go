package node

import (
	"crypto/rand"
	"fmt"
	"hash/crc32"
	"io"
	"os"
	"path/filepath"
	"sync"
	"time"

	"golang.org/x/sys/unix"
)

// files remembers what Put wrote.
type files struct {
	mu         sync.Mutex
	sums       map[string]uint32
	lastChange time.Time
}

// Random returns size random bytes.
func Random(size int) []byte {
	data := make([]byte, size)
	_, _ = rand.Read(data) // It never fails.
	return data
}

// Put writes random bytes to a file on the origin, as another node would, and returns them.
func (n *Node) Put(name string, size int) []byte {
	n.t.Helper()
	data := Random(size)
	n.PutBytes(name, data)
	return data
}

// PutBytes is Put with chosen bytes.
func (n *Node) PutBytes(name string, data []byte) {
	n.t.Helper()
	path := n.BackingPath(name)
	n.Must(os.MkdirAll(filepath.Dir(path), 0o755))
	n.Must(os.WriteFile(path, data, 0o644))
	n.files.mu.Lock()
	defer n.files.mu.Unlock()
	n.files.sums[name] = crc32.ChecksumIEEE(data)
	n.files.lastChange = time.Now()
}

// Dataset puts count files of one size in a directory, and returns their names.
func (n *Node) Dataset(dir string, count, size int) []string {
	n.t.Helper()
	names := make([]string, count)
	for i := range names {
		names[i] = fmt.Sprintf("%s/data-%05d.arrow", dir, i)
		n.Put(names[i], size)
	}
	return names
}

// Touched tells Settle of a change to Backing that was not made by Put.
func (n *Node) Touched() {
	n.files.mu.Lock()
	defer n.files.mu.Unlock()
	n.files.lastChange = time.Now()
}

// Settle waits out the two seconds after the last Put in which a timestamp is not trusted.
func (n *Node) Settle() {
	n.files.mu.Lock()
	settled := n.files.lastChange.Add(2200 * time.Millisecond)
	n.files.mu.Unlock()
	time.Sleep(time.Until(settled))
}

// Path is where a name of the origin shows in the mount.
func (n *Node) Path(name string) string { return filepath.Join(n.Mnt, name) }

// BackingPath is where a name of the origin really is.
func (n *Node) BackingPath(name string) string { return filepath.Join(n.Backing, name) }

// Check reads files through the mount, and ends the test unless they hold what Put wrote.
// It drops their pages, so that the next read tests the disk cache. It reads as the test's own user.
func (n *Node) Check(names ...string) {
	n.t.Helper()
	n.Must(n.Verify(names...))
}

// CheckWarm is Check for files that must be cached: it fails the test if anything is fetched.
func (n *Node) CheckWarm(names ...string) {
	n.t.Helper()
	if fetched := n.Fetched(func() { n.Check(names...) }); fetched != 0 {
		n.t.Errorf("%d bytes of cached files were fetched again", fetched)
	}
}

// Warm repeats Check until that fetches nothing.
func (n *Node) Warm(names ...string) {
	n.t.Helper()
	n.Eventually("the files are cached", func() bool { return n.Fetched(func() { n.Check(names...) }) == 0 })
}

// Verify is Check for goroutines, and for reads that may fail.
func (n *Node) Verify(names ...string) error {
	buffer := make([]byte, 256*KiB)
	for _, name := range names {
		sum, err := digest(n.Path(name), buffer)
		if err != nil {
			return err
		}
		n.files.mu.Lock()
		want, known := n.files.sums[name]
		n.files.mu.Unlock()
		if !known || sum != want {
			return fmt.Errorf("wrong bytes in %q", name)
		}
	}
	return nil
}

func digest(path string, buffer []byte) (uint32, error) {
	file, err := os.Open(path)
	if err != nil {
		return 0, err
	}
	defer file.Close()
	hash := crc32.NewIEEE()
	if _, err := io.CopyBuffer(hash, struct{ io.Reader }{file}, buffer); err != nil {
		return 0, err
	}
	return hash.Sum32(), unix.Fadvise(int(file.Fd()), 0, 0, unix.FADV_DONTNEED)
}
