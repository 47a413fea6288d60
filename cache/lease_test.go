package cache

import (
	"bytes"
	"errors"
	"os"
	"path/filepath"
	"testing"

	"golang.org/x/sys/unix"
)

// openBehindOurBack opens a reader's cache file for writing, as another program would.
func openBehindOurBack(r *Reader) (*os.File, error) {
	return os.OpenFile(filepath.Join(r.user.cache.options.Dir, fileName(r.item.Value.id)), os.O_WRONLY|unix.O_NONBLOCK, 0)
}

func TestNobodyCanWriteToACopyWhileItIsSent(t *testing.T) {
	c, source := openCache(t.TempDir(), 64<<20), newSource(1, 2*ChunkSize)
	defer c.Close()
	user := c.NewUser(&Counters{})
	readAll(t, user, "/o/file", source)
	c.Save()
	r := user.Open("/o/file", source.version(), source)
	defer r.Close()
	var err error
	sent := r.Send(0, 1, func(int) bool { _, err = openBehindOurBack(r); return true })
	if !sent || !errors.Is(err, unix.EAGAIN) {
		t.Fatalf("sent: %v; the writer's open gave %v", sent, err)
	}
	writer, err := openBehindOurBack(r)
	if err != nil {
		t.Fatal(err)
	}
	defer writer.Close()
	if r.Send(0, 1, func(int) bool { return true }) {
		t.Error("a copy was sent while a writer had it open")
	}
}

func TestOurStampDoesNotCoverUpAnotherProgramsWrite(t *testing.T) {
	c, source := openCache(t.TempDir(), 64<<20), newSource(1, 3*ChunkSize)
	defer c.Close()
	r := c.NewUser(&Counters{}).Open("/o/file", source.version(), source)
	defer r.Close()
	got := make([]byte, 10)
	if err := r.ReadAt(got, 0, patient); err != nil {
		t.Fatal(err)
	}
	c.Save()
	spoil := func(writer *os.File, err error) {
		if err == nil {
			_, _ = writer.WriteString("wrong")
			_ = writer.Close()
		}
	}
	_ = c.modify(r.item, func(int) error { spoil(openBehindOurBack(r)); return nil }, nil)
	early, err := openBehindOurBack(r)
	_ = c.modify(r.item, func(int) error { spoil(early, err); return nil }, nil)
	if err := r.ReadAt(got, 0, patient); err != nil || !bytes.Equal(got, source.data[:len(got)]) {
		t.Errorf("read %q, %v", got, err)
	}
}
