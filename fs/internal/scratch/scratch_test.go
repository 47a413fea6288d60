package scratch

import (
	"testing"

	"stagefs/fs/internal/fstest"
	"stagefs/fs/internal/inode"
	"stagefs/internal/origin"
)

// tally is a promise that only adds up.
type tally struct {
	Promise
	bytes, files int64
}

func (t *tally) Add(bytes int64) int64 {
	t.bytes += bytes
	return t.bytes
}

func (t *tally) AddFiles(delta int64) { t.files += delta }

func (*tally) Balance() {}

func TestARemovedFileTakesRoomUntilItIsClosedAndIsFreedOnce(t *testing.T) {
	b := fstest.New(t, 0).Start()
	b.Put("temp", "x")
	n, promise := b.Node("temp", false), &tally{}
	accounts := New(Config{Promise: promise, Lock: b.Lock, Counts: b.Counts})
	attr := origin.Attr{Size: 1, Blocks: block / 512}
	want := func(when string, bytes, files int64) {
		if promise.bytes != bytes || promise.files != files {
			t.Errorf("%s the scratch has %d bytes in %d files, not %d in %d", when, promise.bytes, promise.files, bytes, files)
		}
	}
	b.Lock.Do(func() {
		accounts.ChargeLocked(n, attr)
		b.Nodes.Set(n, inode.Open|inode.Removed)
		accounts.FreeLocked(n)
		want("while it is open", block, 1)

		b.Nodes.Clear(n, inode.Open)
		accounts.FreeLocked(n)
		accounts.FreeLocked(n)
		accounts.ChargeLocked(n, attr)
		want("after its close", 0, 0)
	})
}
