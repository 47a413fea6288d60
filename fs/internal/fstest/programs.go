package fstest

import (
	"errors"
	"os"
	"path/filepath"
	"time"

	"golang.org/x/sys/unix"

	"stagefs/fs/internal/inode"
	"stagefs/fs/internal/openfile"
	"stagefs/fs/internal/request"
	"stagefs/internal/origin"
	"stagefs/internal/sys/proc"
)

// Must ends the test at an error.
func (b *Bench) Must(err error) {
	b.Helper()
	if err != nil {
		b.Fatal(err)
	}
}

// Put writes a file in place on the origin, as another node would. Each call gives a later mtime,
// however coarse the origin's clock is.
func (b *Bench) Put(name, text string) {
	b.Helper()
	path := filepath.Join(b.Dir, name)
	b.Must(os.WriteFile(path, []byte(text), 0o644))
	b.edits++
	b.Must(os.Chtimes(path, time.Time{}, time.Unix(b.edits, 1)))
}

// OnOrigin is a file's text on the origin, or "missing".
func (b *Bench) OnOrigin(name string) string {
	b.Helper()
	data, err := os.ReadFile(filepath.Join(b.Dir, name))
	if errors.Is(err, os.ErrNotExist) {
		return "missing"
	}
	b.Must(err)
	return string(data)
}

// At is a name in the mount's root.
func (b *Bench) At(name string) inode.Dentry { return inode.Dentry{Parent: b.Nodes.Root(), Name: name} }

// Node gives the kernel the node of a file in the mount's root. With rested, the file is old enough to cache.
func (b *Bench) Node(name string, rested bool) (n *inode.Node) {
	b.Helper()
	start := b.Nodes.Now()
	attr, err := b.Paths.Stat(request.As(nil), b.At(name))
	b.Must(err)
	b.Lock.Do(func() {
		n = b.Nodes.Place(b.At(name), attr, start)
		b.Nodes.Reference(n)
		if rested {
			b.Nodes.MarkSettled(n)
		}
	})
	return n
}

// Request is a new request of the test's own process about a node.
func (b *Bench) Request(n *inode.Node) request.Request {
	b.lastRequest++
	r := request.Request{Caller: request.As(nil), ID: b.lastRequest, Node: n}
	r.Thread = proc.Thread(os.Getpid())
	return r
}

// OpenReader opens a node for reading, and always asks the origin.
func (b *Bench) OpenReader(n *inode.Node) (openfile.Reply, error) {
	return b.Files.OpenReader(b.Request(n), unix.O_RDONLY, func(c request.Caller, n *inode.Node) (origin.Opened, error) {
		return b.Paths.OpenNode(c, n, unix.O_RDONLY, origin.Mode{})
	})
}

// Read reads the start of a file through a handle.
func (b *Bench) Read(n *inode.Node, handle uint64) (string, error) {
	dest := make([]byte, 4096)
	size, err := b.Files.Read(request.As(nil), n, openfile.Read{Handle: handle, Dest: dest})
	return string(dest[:size]), err
}

// Attach makes a writer of a file that has been opened on the origin. beginLocked may make it a save.
func (b *Bench) Attach(r request.Request, h *openfile.Handle, opened origin.Opened, beginLocked func()) {
	b.Files.GiveToKeeper(r.Caller, h, opened)
	b.Lock.Do(func() {
		b.Files.AttachLocked(h, opened, b.Nodes.Now())
		beginLocked()
		if h.Flags()&unix.O_TRUNC != 0 {
			b.Files.EmptiedLocked(h)
		}
		b.Files.AnswerWriterLocked(h)
	})
}

// Write writes at the start of a file through a handle.
func (b *Bench) Write(handle uint64, text string) error {
	h, err := b.Files.BeginWrite(request.As(nil), handle)
	if err != nil {
		return err
	}
	size, at, err := b.Files.Write(b.Request(h.Node()), h, openfile.Write{Data: []byte(text)})
	b.Lock.Do(func() { b.Files.EndWriteLocked(h, at, at+int64(size), false) })
	return err
}

// Close closes a handle.
func (b *Bench) Close(handle uint64) {
	b.Lock.Do(func() { b.Files.CloseLocked(b.Files.HandleLocked(handle)) })
}
