package histories

import (
	"cmp"
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"

	"golang.org/x/sys/unix"
)

// admits reports whether a program could make the call: it is running, and has the right descriptors.
// Shortening a history leaves calls that it could not, and those are skipped.
func (w *world) admits(c call) bool {
	p := w.processes[c.Process]
	if c.Op == opRest {
		return true
	}
	if c.Op == opStart || p == nil {
		return c.Op == opStart && p == nil
	}
	if w.isSecondWay(p.node, c.Path) || w.isSecondWay(p.node, c.NewPath) {
		return false
	}
	o := p.slots[c.Slot]
	switch c.Op {
	case opFork:
		return w.processes[c.Child] == nil
	case opOpen:
		return o == nil
	case opDup:
		return o != nil && p.slots[c.NewSlot] == nil
	case opClose, opFsync:
		return o != nil
	case opWrite:
		return o != nil && o.mode.writes() && max(o.offset, len(o.file.content))+len(c.Data) <= maxBlock
	case opPwrite, opFtruncate:
		return o != nil && o.mode.writes() && !o.mode.has(unix.O_APPEND)
	case opPread: // On any file system, a write that failed may have left some of its bytes in the kernel's pages.
		return o != nil && o.mode.reads() && !o.file.writeFailed
	case opFlock: // Linux drops a flock that it fails to convert, so none is converted.
		return o != nil && (c.Lock == unlocked) != (o.flock == unlocked)
	case opFcntl:
		return o != nil && (c.Lock != shared || o.mode.reads()) && (c.Lock != exclusive || o.mode.writes())
	case opMoveDir:
		return w.directories[c.NewPath] == nil
	}
	return true
}

// apply makes a call, and returns its result. If it takes no liberty, it does what the bare origin does.
func (w *world) apply(e event, choose chooser) result {
	w.event, w.choose = e, choose
	switch e.Op {
	case opRest:
		return succeeded
	case opStart:
		cwd := cmp.Or(w.directories[firstDirectory], w.directories["/"])
		w.processes[e.Process] = &process{node: e.Node, cwd: cwd}
		return succeeded
	}
	p := w.caller()
	w.publishSavesEarly()
	if e.usesWorkingDirectory() && p.cwdMoved && w.may(failMovedDirectory) {
		return stale
	}
	switch e.Op {
	case opFork:
		child := *p
		w.processes[e.Child] = &child
		return succeeded
	case opExit, opKill:
		return w.endProcess()
	case opDup:
		p.slots[e.NewSlot] = p.slots[e.Slot]
		return succeeded
	case opClose:
		return w.close(e.Slot)
	case opList, opChdir, opMkdir, opMoveDir:
		return w.applyToDirectory()
	case opOpen, opCat, opStat, opTruncate, opRename, opRemove:
		return w.applyToName()
	}
	return w.applyToDescriptor(p.slots[e.Slot])
}

func (w *world) endProcess() result {
	if w.event.Op == opKill {
		w.abandonKilledSaves()
	}
	for slot, o := range w.caller().slots {
		if o != nil {
			w.close(slot)
		}
	}
	w.processes[w.event.Process] = nil
	return succeeded
}

func (w *world) close(slot int) result {
	o := w.caller().slots[slot]
	w.caller().slots[slot] = nil
	o.file.recordLocks[w.event.Process] = unlocked
	if w.failsFor(o) {
		return failed
	}
	isStillHeld := slices.Contains(w.openings(), o)
	leavesSaveToSharer := !o.wrote && w.hasWriterOn(o.node, o.file)
	if isStillHeld || leavesSaveToSharer {
		return succeeded
	}
	return w.publish(w.saveOf(o))
}

// failsFor reports whether a call fails because what the descriptor writes can no longer reach its name.
func (w *world) failsFor(o *opening) bool {
	confirmsWrites := o.mode.writes() && (w.event.Op == opClose || w.event.Op == opFsync)
	if o.abandoned {
		isWrite := w.event.Data != ""
		o.file.writeFailed = o.file.writeFailed || isWrite
		fails := isWrite || o.owesError && confirmsWrites || w.may(failOnAbandonedSave)
		o.owesError = o.owesError && !fails
		return fails
	}
	if o.publishedElsewhere && w.may(failPublishedSave) {
		w.abandonOpenings(o.node, o.file)
		return true
	}
	return confirmsWrites && o.moved && !w.hasName(o.file) && w.may(failReplacedWriter)
}

func (w *world) applyToDescriptor(o *opening) result {
	e := w.event
	if w.failsFor(o) {
		return failed
	}
	if o.moved && !o.mode.writes() && w.may(failMovedFile) {
		return stale
	}
	o.wrote = o.wrote || e.Data != ""
	switch e.Op {
	case opWrite:
		w.write(o)
	case opPwrite:
		w.edit(o.file, func(content string) string { return overwritten(content, e.Offset, e.Data) })
	case opFtruncate:
		w.truncate(o.file, e.Length)
	case opFsync:
		return w.sync(w.saveOf(o))
	case opPread:
		return w.read(o)
	case opFlock, opFcntl:
		return w.lock(o)
	}
	return succeeded
}

func (w *world) write(o *opening) {
	data := w.event.Data
	if o.mode.has(unix.O_APPEND) {
		w.edit(o.file, func(content string) string { return content + data })
		return
	}
	w.edit(o.file, func(content string) string { return overwritten(content, o.offset, data) })
	o.offset += len(data)
}

func (w *world) truncate(f *file, length int) {
	w.edit(f, func(content string) string { return resized(content, length) })
}

func (w *world) edit(f *file, change func(content string) string) {
	w.noteEditForSaves(f, change)
	w.setContent(f, change(f.content))
}

// resolve finds the place of a path. Its directory is nil if there is none.
func (w *world) resolve(name string) place {
	return place{w.resolveDirectory(path.Dir(name)), path.Base(name)}
}

func (w *world) resolveDirectory(name string) *directory {
	if name == "." {
		return w.caller().cwd
	}
	return w.directories[name]
}

// lookUp returns the file that the caller's node has at a place, or nil.
func (w *world) lookUp(at place) *file {
	if s := w.ownSaveAt(at); s != nil {
		return s.file
	}
	return at.file()
}

func (w *world) applyToName() result {
	e := w.event
	at := w.resolve(e.Path)
	if at.directory == nil {
		return notFound
	}
	if e.Op == opOpen {
		return w.open(at)
	}
	f := w.lookUp(at)
	if f == nil {
		return notFound
	}
	switch e.Op {
	case opCat:
		f.recordLocks[e.Process] = unlocked // Any close by a process drops its record locks.
		return result{Value: f.content}
	case opStat:
		return result{Value: fmt.Sprint(len(f.content))}
	case opTruncate:
		w.truncate(f, e.Length)
	case opRemove:
		w.forgetSave(w.ownSaveAt(at))
		w.unlink(at)
	case opRename:
		return w.rename(at, w.resolve(e.NewPath))
	}
	return succeeded
}

func (w *world) open(at place) result {
	mode, p := w.event.Mode, w.caller()
	switch found := w.lookUp(at) != nil; {
	case found && mode.has(unix.O_EXCL):
		return exists
	case !found && !mode.has(unix.O_CREAT):
		return notFound
	}
	if mode.writes() && w.prepareToWrite(at) == failed {
		return failed
	}
	if w.lookUp(at) == nil {
		at.put(&file{changed: w.event.began})
	}
	f := w.lookUp(at)
	p.slots[w.event.Slot] = &opening{file: f, node: p.node, mode: mode}
	if mode.has(unix.O_TRUNC) {
		w.truncate(f, 0)
	}
	return succeeded
}

func (w *world) unlink(at place) {
	w.notePathLost(at.file())
	at.clear()
}

func (w *world) rename(from, to place) result {
	if to.directory == nil {
		return notFound
	}
	if from == to {
		return succeeded
	}
	if w.publish(w.ownSaveAt(from)) == failed {
		return failed
	}
	w.forgetSave(w.ownSaveAt(to))
	f := from.file()
	w.unlink(from)
	w.unlink(to)
	to.put(f)
	return succeeded
}

func (w *world) applyToDirectory() result {
	e, p := w.event, w.caller()
	d := w.resolveDirectory(e.Path)
	switch {
	case e.Op == opMkdir && d != nil:
		return exists
	case e.Op == opMkdir:
		w.directories[e.Path] = newDirectory()
	case d == nil:
		return notFound
	case e.Op == opList:
		return result{Value: w.list(d)}
	case e.Op == opChdir:
		p.cwd, p.cwdMoved = d, false
	case e.Op == opMoveDir:
		delete(w.directories, e.Path)
		w.directories[e.NewPath] = d
		w.noteDirectoryMoved(d)
	}
	return succeeded
}

func (w *world) list(d *directory) string {
	names := slices.Collect(maps.Keys(d.files))
	names = slices.DeleteFunc(names, func(name string) bool { return strings.HasSuffix(name, partialSuffix) })
	for _, s := range w.saves {
		if s.at.directory == d && s.node == w.caller().node {
			names = append(names, s.at.name)
		}
	}
	slices.Sort(names)
	return strings.Join(slices.Compact(names), " ")
}
