package stageout

import (
	"maps"
	"path/filepath"
	"slices"

	"golang.org/x/sys/unix"

	"stagefs/internal/origin"
	"stagefs/internal/publish"
)

// resolve finds the way of each change. It goes from the top down, since all that is in a new directory is new.
func (r *round) resolve() {
	dirs := map[string]bool{}
	for _, level := range byDepth(slices.Collect(maps.Keys(r.changes))) {
		var unknown []*change
		for _, path := range level {
			if c := r.changes[path]; !r.followParent(c) && c.err == nil {
				unknown = append(unknown, c)
				dirs[filepath.Dir(path)] = true
			}
		}
		_ = inParallel(unknown, func(c *change) error {
			c.err = r.findWay(c)
			return nil
		})
	}
	for _, path := range r.removals {
		dirs[filepath.Dir(path)] = true
	}
	_ = inParallel(slices.Collect(maps.Keys(dirs)), func(dir string) error {
		r.leftovers.learn(r.staging, r.record.target(dir))
		return nil
	})
	if r.late {
		r.spareNewerDirectories()
	}
	for _, c := range r.changes {
		c.span = spanOf(c)
	}
	for _, c := range r.changes {
		r.fail(c, c.err)
	}
}

// followParent settles a change whose directory is new or has failed, and reports whether it has.
func (r *round) followParent(c *change) bool {
	dir := filepath.Dir(c.path)
	parent := r.changes[dir]
	switch {
	case c.path == ".":
		return false
	case parent == nil:
		if known, _ := r.record.get(dir); known.local.identity == r.shot.entries[dir].identity {
			return false
		}
		c.err = errNoParent
	case parent.err != nil:
		c.err = errNoParent
	case parent.way == merge:
		return false
	default:
		c.unit = parent.top()
		c.unit.inside = append(c.unit.inside, c)
		c.target = filepath.Join(parent.target, filepath.Base(c.path))
	}
	return true
}

func (r *round) findWay(c *change) (err error) {
	c.target = r.record.target(c.path)
	c.there, err = r.remote.stat(c.target)
	c.oldSize = c.there.Size
	earlier, known := r.record.get(c.path)
	switch {
	case err != nil:
		return err
	case c.there.Mode == 0 && known && earlier.local.isDir() && earlier.local.identity == c.version.identity:
		return errDirectoryGone{c.path}
	case c.there.Mode == 0:
		c.way = create
		return nil
	case c.there.IsDir():
		return r.findWayOverDirectory(c, earlier)
	}
	continues, err := r.continues(c, earlier)
	switch {
	case err != nil:
		return err
	case continues:
		c.way = amend
	case !c.mayReplace:
		return errNotALog
	case r.isForeign(c, c.path, c.there):
		return r.divert(c)
	case c.version.isDir():
		c.way = swap
	default:
		c.way = replace
	}
	return nil
}

// errDirectoryGone says that someone has removed a directory from the destination, which has to be sent again.
type errDirectoryGone struct{ path string }

func (errDirectoryGone) Error() string { return "its directory was removed from the destination" }

// isForeign reports whether someone else has written a file that a change would replace. A later
// job cannot tell that from what the killed one delivered, so it goes by which is newer.
func (r *round) isForeign(c *change, path string, there origin.Attr) bool {
	if r.late {
		return instant(there.Mtime) > c.version.ctime
	}
	return r.record.isForeign(path, there)
}

// divert gives a change a name of its own, so that both files stay.
func (r *round) divert(c *change) error {
	if r.late {
		return errSuperseded
	}
	c.target = beside(c.target, func(name string) string { return publish.ConflictName(name, r.tag) })
	c.way = create
	c.foreign = true
	c.there = origin.Attr{}
	return nil
}

func (r *round) findWayOverDirectory(c *change, earlier delivery) error {
	if r.late {
		return r.findLateWayOverDirectory(c)
	}
	isSame := earlier.local.identity == c.version.identity
	isAnew := earlier.local.isDir() || r.overlay && isOpaque(c.source.path)
	if c.version.isDir() && (isSame || !isAnew || c.path == ".") {
		return r.mergeDirectory(c)
	}
	old, hasForeign, err := r.surveyOwn(c.path)
	if err != nil {
		return err
	}
	c.oldSize = old.size()
	switch {
	case !c.version.isDir() && hasForeign:
		return r.divert(c)
	case !c.version.isDir(), c.oldSize > 0 && !hasForeign:
		c.way = swap
		return nil
	}
	// Jobs that each make the same directory share it. What this one has removed from it still goes.
	r.adopt(old)
	return r.mergeDirectory(c)
}

// surveyOwn finds what is at and below a local path in the destination, by local path. It leaves out
// what someone else has written since the job began.
func (r *round) surveyOwn(path string) (own tree, hasForeign bool, err error) {
	target := r.record.target(path)
	all, err := r.remote.survey(target)
	own = tree{}
	for found, attr := range all {
		local := path + found[len(target):]
		// Another job may be about to fill a temporary directory.
		if r.record.isForeign(local, attr) && !r.leftovers.has(found) || publish.IsTemporary(filepath.Base(found)) {
			hasForeign = true
		} else {
			own[local] = attr
		}
	}
	return own, hasForeign, err
}

// adopt records older files that the job has removed, which then go like those that it has delivered.
func (r *round) adopt(old tree) {
	for path, attr := range old {
		if _, known := r.record.get(path); !known {
			r.record.set(path, delivery{there: attr})
		}
	}
}

func (r *round) mergeDirectory(c *change) error {
	c.way = merge
	c.result = c.there
	earlier, _ := r.record.get(c.path)
	// We may have to write there, so a mode that shuts its owner out is set only at the end.
	if mode, changed := r.meantMode(c); changed {
		mode |= unix.S_IRWXU | uint32(c.there.Mode)&unix.S_ISGID
		if err := r.remote.setAttr(named(c.target), origin.Change{Mode: &mode}, &c.result); err != nil {
			return err
		}
		r.record.markUnsynced(c.path)
	}
	r.record.set(c.path, delivery{local: c.version, there: c.result, ours: earlier.ours})
	c.done = true
	return nil
}
