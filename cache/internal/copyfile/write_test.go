package copyfile

import (
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"
	"testing"

	"stagefs/cache/internal/store"
)

func TestOurOwnWriteDoesNotHideOneThatOverlapsIt(t *testing.T) {
	must := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	onDisk, err := os.Create(filepath.Join(t.TempDir(), "copy"))
	must(err)
	defer onDisk.Close()
	fd := int(onDisk.Fd())
	file := NewDisk("").File(1, store.Version{Size: 2 * store.ChunkSize}, nil)
	data := make([]byte, store.ChunkSize)
	first := Chunk{Sum: store.Checksum(data)}
	isTrusted := func() bool {
		_, good, err := file.observe(fd, first)
		must(err)
		return good
	}

	must(file.writeAndStamp(fd, Write{Data: data}))
	_, err = file.checkAside(fd, first)
	must(err)
	if !isTrusted() {
		t.Fatal("the check of a sound chunk was not remembered")
	}

	must(file.beginWrite(fd))
	_, err = onDisk.WriteAt([]byte("spoilt"), 0)
	must(err)
	must(file.writeAndStamp(fd, Write{Chunk: 1, Data: data}))
	file.endWrite(fd, 1, true)
	if isTrusted() {
		t.Error("the spoilt chunk would be served without a check")
	}
}

func TestThoseWhoWantAChunkAtOnceCheckItOnce(t *testing.T) {
	onDisk, err := os.Create(filepath.Join(t.TempDir(), "copy"))
	if err != nil {
		t.Fatal(err)
	}
	defer onDisk.Close()
	fd := int(onDisk.Fd())
	file := NewDisk("").File(1, store.Version{Size: 2 * store.ChunkSize}, nil)
	data := make([]byte, store.ChunkSize)
	if err := file.writeAndStamp(fd, Write{Data: data}); err != nil {
		t.Fatal(err)
	}
	var readers sync.WaitGroup
	var checks atomic.Int64
	for range 8 {
		readers.Go(func() {
			if read, err := file.checkAside(fd, Chunk{Sum: store.Checksum(data)}); read && err == nil {
				checks.Add(1)
			}
		})
	}
	readers.Wait()
	if checks.Load() != 1 {
		t.Errorf("it was checked %d times", checks.Load())
	}
}
