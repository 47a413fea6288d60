package stageout

import (
	"cmp"
	"maps"
	"path/filepath"
	"slices"

	"golang.org/x/sys/unix"

	"stagefs/internal/origin"
	"stagefs/internal/sys/copying"
)

// copyAll puts all that is to be renamed into place under its temporary path.
func (r *round) copyAll() {
	var dirs []string
	var files, bytes int64
	for path, c := range r.changes {
		switch {
		case c.err != nil || c.done:
		case c.version.isDir():
			dirs = append(dirs, path)
		case c.way == amend:
			files, bytes = files+1, bytes+c.version.size-c.there.Size
		default:
			files, bytes = files+1, bytes+c.version.size
		}
	}
	r.remote.meter.Set(copying.Progress{TotalFiles: files, TotalBytes: bytes})
	for _, level := range byDepth(dirs) {
		_ = inParallel(level, func(path string) error {
			r.stage(r.changes[path], nil)
			return nil
		})
	}
	_ = inParallel(r.linkGroups(), func(names []*change) error {
		var first *change
		for _, c := range names {
			r.stage(c, first)
			if first == nil && c.err == nil && c.way != overwrite {
				first = c
			}
		}
		return nil
	})
}

// linkGroups lists the files, each with all its names. It takes the directories in turn, because the
// kernel makes one name at a time in each.
func (r *round) linkGroups() [][]*change {
	byFile := map[identity][]*change{}
	for _, c := range r.where(func(c *change) bool { return c.err == nil && !c.version.isDir() }) {
		byFile[c.version.identity] = append(byFile[c.version.identity], c)
	}
	turns, counts := map[*change]int{}, map[string]int{}
	for _, names := range byFile {
		// A new name must not show the file before its end has been appended, so it is all sent again.
		hasNewName := slices.ContainsFunc(names, func(c *change) bool { return c.way != amend })
		for _, c := range names {
			if hasNewName && c.way == amend && c.there.Size < c.version.size {
				c.way = replace
			}
		}
		// A name that the destination has already saves the copy.
		slices.SortFunc(names, func(a, b *change) int { return compareFlags(b.way == amend, a.way == amend) })
		dir := filepath.Dir(names[0].path)
		turns[names[0]] = counts[dir]
		counts[dir]++
	}
	return slices.SortedFunc(maps.Values(byFile), func(a, b []*change) int { return cmp.Compare(turns[a[0]], turns[b[0]]) })
}

// stage copies one change. twin is another name of the same file that has been staged, or nil.
func (r *round) stage(c, twin *change) {
	if c.way == amend {
		return
	}
	err := r.findTemporaryPath(c)
	switch {
	case err != nil:
	case c.version.isDir():
		err = r.makeDirectory(c)
	case c.version.isLink():
		c.result, err = r.remote.Origin.Symlink(r.remote.Caller, origin.At(c.staged), c.link)
		if err == nil && !r.remote.Origin.IsSSHFS() { // There the time would go to the link's target.
			err = r.remote.setTime(named(c.staged), c.version.mtime, &c.result)
		}
	case r.linkToCopy(c, twin):
		r.remote.meter.AddBytes(c.version.size)
		err = r.finishFile(c, named(c.staged))
	default:
		err = r.copyFile(c)
	}
	if isRefusal(err) && c.unit != nil && c.staged != "" { // Its directory goes without it.
		err = cmp.Or(ignoreRefusal(r.remote.remove(c.staged, c.version.isDir())), err)
	}
	if origin.Missing(err) {
		err = errDirectoryGone{filepath.Dir(c.top().path)}
	}
	if !c.version.isDir() {
		r.remote.meter.AddFile()
	}
	if c.way != overwrite {
		c.close()
	}
	r.fail(c, err)
}

func ignoreRefusal(err error) error {
	if isRefusal(err) {
		return nil
	}
	return err
}

func (r *round) findTemporaryPath(c *change) (err error) {
	if err := r.remote.goOn(); err != nil {
		return err
	}
	if r.isBehind(c.version.ctime) {
		return errBehind
	}
	if c.unit == nil {
		c.staged, err = r.staging.nameFor(c.target)
		return err
	}
	parent := r.changes[filepath.Dir(c.path)]
	if parent.err != nil {
		return errNoParent
	}
	c.staged = filepath.Join(parent.staged, filepath.Base(c.target))
	return nil
}

func (r *round) makeDirectory(c *change) (err error) {
	mode := c.version.permissions() | unix.S_IRWXU
	c.result, err = r.remote.Origin.Mkdir(r.remote.Caller, origin.At(c.staged), origin.Mode{Bits: mode})
	if err != nil {
		return err
	}
	return r.giveNewRights(c, named(c.staged), mode)
}

// linkToCopy saves sending a file that the destination has under another name. That is a hard link
// of the job's, or the name that the job has renamed it from, which goes at the round's end.
func (r *round) linkToCopy(c, twin *change) bool {
	var from string
	var known origin.Attr
	switch path, d, found := r.record.findCopy(c.version.identity); {
	case twin != nil && twin.way == amend:
		from, known = twin.target, twin.there
	case twin != nil:
		from, known = twin.staged, twin.result
	case found && d.local.size == c.version.size && (path != c.path || c.unit != nil) && r.stillHas(c, d):
		from, known = r.record.target(path), d.there
	default:
		return false
	}
	linked, err := r.remote.Origin.Link(r.remote.Caller, named(from), origin.At(c.staged))
	if err != nil {
		return false
	}
	if sameContent(linked, known) && r.sumOf(c, twin) == nil {
		r.record.touch(linked)
		c.result = linked
		c.linked = true
		return true
	}
	_ = r.remote.remove(c.staged, false)
	return false
}

// stillHas compares the content, because inode numbers are reused and times can be set.
func (r *round) stillHas(c *change, d delivery) bool {
	c.sum = d.sum
	if d.local == c.version && !d.growing {
		return true
	}
	sum, err := c.read(c.version.size, r.keepBeating)
	return err == nil && sum == d.sum
}

func (r *round) sumOf(c, twin *change) (err error) {
	switch {
	case twin == nil:
	case twin.way == amend:
		c.sum, err = c.read(c.version.size, r.keepBeating)
	default:
		c.sum = twin.sum
	}
	return err
}

func (r *round) copyFile(c *change) error {
	if err := c.open(); err != nil {
		return err
	}
	var old origin.Opened
	if c.there.IsRegular() {
		old = r.openOld(c)
		defer old.File.Close()
	}
	mode := origin.Mode{Bits: c.version.permissions()}
	made, err := r.remote.Create(origin.At(c.staged), unix.O_WRONLY, mode, old.File)
	if err != nil {
		return err
	}
	defer made.File.Close()
	c.result = made.Attr
	file := origin.Target{File: made.File}
	if old.File == nil {
		err = r.giveNewRights(c, file, mode.Bits)
	} else {
		err = r.giveOldRights(c, made.File, old)
	}
	if err != nil || c.way == overwrite {
		return err
	}
	if err := r.fill(c, made.File); err != nil {
		return err
	}
	return r.finishFile(c, file)
}

// openOld gives the file that a change replaces. Its attributes are enough if it cannot be read.
func (r *round) openOld(c *change) origin.Opened {
	path := origin.At(r.record.target(c.path))
	locate := func() (origin.Path, bool) { return path, true }
	return origin.Opened{File: r.remote.Origin.Known(c.there.Ino, unix.O_RDONLY, locate), Attr: c.there}
}

// fill writes a whole file, with its holes.
func (r *round) fill(c *change, file *origin.File) (err error) {
	var end int64
	c.sum, err = c.read(c.version.size, func(offset int64, data []byte) error {
		if r.isBehind(c.version.ctime) {
			return errBehind
		}
		end = offset + int64(len(data))
		return r.remote.writeAll(data, func(rest []byte, done int64) (int, error) {
			return file.Write(r.remote.Caller, rest, offset+done)
		})
	})
	if err == nil && end < c.version.size {
		_, err = r.remote.Origin.SetAttr(r.remote.Caller, origin.Target{File: file}, origin.Change{Size: &c.version.size})
	}
	if err != nil {
		return err
	}
	return r.sync(file)
}

// sync finds a full quota, which may show only at fsync or at close.
func (r *round) sync(file *origin.File) error {
	if err := file.SyncWrites(r.remote.Caller, false); err != nil {
		return err
	}
	return cmp.Or(file.Flush(r.remote.Caller), r.remote.goOn())
}

// finishFile gives a file the job's time, and learns what the destination makes of that.
func (r *round) finishFile(c *change, file origin.Target) (err error) {
	if c.linked && c.result.Mode&0o777 != uint16(c.version.permissions()&0o777) {
		err = r.followChmodOfCopy(c, file)
	}
	if err != nil {
		return err
	}
	r.copyXattrs(c, file)
	c.result = origin.Attr{}
	err = r.remote.setTime(file, c.version.mtime, &c.result)
	if err == nil && c.result.Mode == 0 { // Only a file's owner can set its time.
		c.result, err = r.remote.Origin.Stat(r.remote.Caller, file)
	}
	r.record.touch(c.result)
	return err
}
