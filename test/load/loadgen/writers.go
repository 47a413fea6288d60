package main

import (
	"errors"
	"fmt"
	"io/fs"
	"os"

	"golang.org/x/sys/unix"
)

func (a *actor) write(file *os.File, data []byte) {
	_, err := file.Write(data)
	a.must(err)
}

// appendLog finds an append that was lost or landed twice.
func appendLog(a *actor) {
	path := a.workFile("train.log")
	var model []byte
	for a.next() {
		file := a.open(path, os.O_WRONLY|os.O_CREATE|os.O_APPEND)
		for a.IntN(200) != 0 && a.next() {
			line := fmt.Appendf(nil, "step %d\n", a.steps.Load())
			a.write(file, line)
			model = append(model, line...)
		}
		a.must(file.Close())
		a.same("the origin's "+path, a.read(a.onOrigin(path)), model)
	}
}

// change makes one random change to a file, and returns the model with that change.
func (a *actor) change(file *os.File, model []byte) []byte {
	grow := func(size int) []byte { return append(model, make([]byte, max(0, size-len(model)))...) }
	at := a.IntN(2 * mib)
	switch a.IntN(10) {
	case 0:
		a.must(file.Truncate(int64(at)))
		model = grow(at)[:at]
	case 1:
		a.must(file.Sync())
	default:
		data := a.bytes(1 + a.IntN(mib/16))
		_, err := file.WriteAt(data, int64(at))
		a.must(err)
		model = grow(at + len(data))
		copy(model[at:], data)
	}
	if len(model) > 0 {
		a.checkSpan(file, model)
	}
	return model
}

func edit(a *actor) {
	path := a.workFile("table.bin")
	var model []byte
	for a.next() {
		file := a.open(path, os.O_RDWR|os.O_CREATE)
		for a.IntN(30) != 0 && a.next() {
			model = a.change(file, model)
		}
		a.must(file.Close())
		a.same("the origin's "+path, a.read(a.onOrigin(path)), model)
		a.same(path, a.read(path), model)
	}
}

func useUnlinked(a *actor) {
	path := a.workFile("unlinked")
	for a.next() {
		file := a.createExclusive(path)
		model := a.change(file, nil)
		a.must(os.Remove(path))
		for a.IntN(30) != 0 && a.next() {
			model = a.change(file, model)
		}
		a.must(file.Close())
	}
}

// save checks that the origin has the old checkpoint until close, and the new one after it.
func save(a *actor) {
	path := a.workFile("model.pt")
	old := a.bytes(100)
	a.must(os.WriteFile(path, old, 0o666))
	for a.next() {
		file := a.open(path, os.O_WRONLY|os.O_CREATE|os.O_TRUNC)
		var saved []byte
		for range 1 + a.IntN(8) {
			piece := a.bytes(1 + a.IntN(mib/8))
			a.write(file, piece)
			saved = append(saved, piece...)
			a.next()
		}
		a.same("before close, the origin's "+path, a.read(a.onOrigin(path)), old)
		a.must(file.Close())
		a.same("after close, the origin's "+path, a.read(a.onOrigin(path)), saved)
		a.same(path, a.read(path), saved)
		old = saved
	}
}

// rename makes the calls that fail if they run twice, and those that must fail even so.
func rename(a *actor) {
	dir := a.workFile("names")
	first, second, third, link := dir+"/first", dir+"/second", dir+"/third", dir+"/link"
	refused := func(call string, err, want error) {
		a.expect(errors.Is(err, want), "%s: got %v, want %v", call, err, want)
	}
	for a.next() {
		a.must(os.Mkdir(dir, 0o777))
		refused("a second mkdir", os.Mkdir(dir, 0o777), fs.ErrExist)
		file, data := a.createExclusive(first), a.bytes(100)
		a.write(file, data)
		a.must(file.Close())
		a.must(os.Link(first, second))
		a.must(os.Rename(first, third))
		a.must(os.Symlink("third", link))
		a.same(link, a.read(link), data)
		a.same("the origin's "+second, a.read(a.onOrigin(second)), data)
		refused("rmdir of a full directory", unix.Rmdir(dir), unix.ENOTEMPTY)
		for _, name := range []string{link, second, third} {
			a.must(os.NewSyscallError("unlink "+name, unix.Unlink(name)))
		}
		refused("a second unlink", unix.Unlink(third), fs.ErrNotExist)
		a.must(os.NewSyscallError("rmdir", unix.Rmdir(dir)))
		_, err := os.Lstat(a.onOrigin(dir))
		refused("stat on the origin after rmdir", err, fs.ErrNotExist)
	}
}
