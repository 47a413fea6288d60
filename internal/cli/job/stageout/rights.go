package stageout

import (
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"

	"stagefs/internal/origin"
	"stagefs/internal/publish"
	"stagefs/internal/shown"
)

// A file gets the rights that a direct write would have given it. Its local mode has those of the job's
// umask or chmod. Where the destination has a default ACL, a direct write would ignore the umask, so the
// local directory gets a default ACL with the same effect on modes.

const defaultACL = "system.posix_acl_default"

// umask is read before any goroutine can create a file, since reading it means setting it.
var umask = func() uint32 {
	mask := unix.Umask(0)
	unix.Umask(mask)
	return uint32(mask)
}()

// giveNewRights mends the mode of a file that has just been made with that one.
func (r *round) giveNewRights(c *change, file origin.Target, mode uint32) error {
	var change origin.Change
	r.followChown(c, &change)
	if uint32(c.result.Mode)&0o1777 != mode && r.isModeExact(c, mode) {
		change.Mode = new(mode | uint32(c.result.Mode)&unix.S_ISGID)
	}
	if change == (origin.Change{}) {
		return nil
	}
	return r.remote.setAttr(file, change, &c.result)
}

// isModeExact reports whether a new file must have just the local mode. Otherwise an ACL of the destination
// has shaped its mode, and a chmod would undo that.
func (r *round) isModeExact(c *change, mode uint32) bool {
	if _, err := unix.Lgetxattr(filepath.Dir(c.source.path), defaultACL, nil); err == nil {
		return true
	}
	return mode&umask != 0 && r.remote.defaultACLOf(filepath.Dir(c.staged)) == nil
}

// followChown passes on an owner or a group that the job has set. Others are the local disk's defaults.
func (r *round) followChown(c *change, change *origin.Change) {
	top := r.shot.entries["."]
	if c.version.uid != top.uid && c.version.uid != c.result.UID {
		change.UID = &c.version.uid
	}
	if c.version.gid != top.gid && int(c.version.gid) != os.Getegid() && c.version.gid != c.result.GID {
		change.GID = &c.version.gid
	}
}

// giveOldRights makes a new file like the one that it replaces. If that fails, the old one is written in place.
func (r *round) giveOldRights(c *change, file *origin.File, old origin.Opened) (err error) {
	c.result, err = file.Resemble(r.remote.Caller, old)
	if err != nil {
		return err
	}
	if publish.KeepsRights(c.result, old.Attr) {
		return r.followChmod(c, origin.Target{File: file})
	}
	if c.doubt == whole && r.remote.Origin.Access(r.remote.Caller, named(c.target), unix.W_OK) == nil {
		c.way = overwrite
		return c.freeze(r.layer.Files)
	}
	// It has not got the old file's group, so it must not have that group's rights.
	mode := shown.Mode(old.Attr, c.result.GID) & 0o777
	return r.remote.setAttr(origin.Target{File: file}, origin.Change{Mode: &mode}, &c.result)
}

// followChmod passes on what the job has changed of an older file's rights.
func (r *round) followChmod(c *change, file origin.Target) error {
	var change origin.Change
	r.followChown(c, &change)
	if mode, changed := r.meantMode(c); changed {
		change.Mode = &mode
	}
	if change == (origin.Change{}) {
		return nil
	}
	return r.remote.setAttr(file, change, &c.result)
}

// followChmodOfCopy is for a new name of a file that the destination has already.
func (r *round) followChmodOfCopy(c *change, file origin.Target) error {
	_, d, found := r.record.findCopy(c.version.identity)
	if !found || d.local.permissions() == c.version.permissions() {
		return nil
	}
	return r.remote.setAttr(file, origin.Change{Mode: new(c.version.permissions())}, &c.result)
}

// meantMode is the mode that an older file is to have. The job may have been shown less than its real one.
func (r *round) meantMode(c *change) (mode uint32, changed bool) {
	actual := uint32(c.there.Mode) & 0o1777
	local := c.version.permissions()
	before := r.shownMode(c.there)
	if earlier, _ := r.record.get(c.path); earlier.local.kind() == c.version.kind() {
		before = earlier.local.permissions()
	}
	if local == before || r.ignoresModes {
		return actual, false
	}
	if r.hidesRights {
		local = shown.Meant(local, c.there, uint32(os.Getegid()))
	}
	return local, local != actual
}

func (d *delivering) shownMode(attr origin.Attr) uint32 {
	mode := uint32(attr.Mode)
	if d.hidesRights && int(attr.UID) == os.Geteuid() {
		mode = shown.Mode(attr, uint32(os.Getegid()))
	} else if d.hidesRights {
		mode = shown.ModeAsOwn(attr, uint32(os.Getegid()))
	}
	return mode & 0o1777
}

// copyXattrs carries over what it can of the job's own extended attributes.
func (r *round) copyXattrs(c *change, file origin.Target) {
	size, _ := unix.Llistxattr(c.source.path, nil)
	if size <= 0 {
		return
	}
	const most = 64 << 10
	buffer := make([]byte, most)
	size, _ = unix.Llistxattr(c.source.path, buffer)
	for name := range strings.SplitSeq(string(buffer[:max(size, 0)]), "\x00") {
		if !strings.HasPrefix(name, "user.") || strings.HasPrefix(name, overlayXattrs) {
			continue
		}
		if size, err := unix.Lgetxattr(c.source.path, name, buffer); err == nil {
			_, _ = r.remote.Origin.SetXattr(r.remote.Caller, file, name, buffer[:size], 0)
		}
	}
}
