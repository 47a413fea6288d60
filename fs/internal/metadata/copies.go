package metadata

import (
	"errors"

	"golang.org/x/sys/unix"

	"stagefs/cache"
	"stagefs/fs/internal/inode"
	"stagefs/fs/internal/invalidate"
	"stagefs/fs/internal/journal"
	"stagefs/fs/internal/paths"
	"stagefs/fs/internal/request"
	"stagefs/fs/internal/served"
	"stagefs/internal/origin"
)

// Copies goes back to the origin for files that are cached and that no program need be reading: for
// a [settle.Checker], and to show that they are in use. Paths are absolute.
type Copies struct {
	Lock       *journal.Lock
	Nodes      *inode.Table
	Paths      *paths.Resolver
	Invalidate *invalidate.Invalidator
	Origin     *origin.Origin
	Cache      interface{ Forget(path string) }
	User       *origin.Identity // the mount's own
	// Changed tells this mount and the cache's others that a file is not what they took it for.
	Changed func(path string)
}

// Unchanged implements [settle.Files].
func (c Copies) Unchanged(path string, as *origin.Identity, version cache.Version, ranges []served.Fingerprint) bool {
	who := request.As(as)
	path, _ = c.Paths.Relative(path)
	opened, err := c.Origin.Open(who.Origin(), origin.Target{Path: origin.At(path)}, unix.O_RDONLY, origin.Mode{})
	if err != nil {
		return origin.Missing(err) // No later open can take the copy for that file's.
	}
	defer opened.File.Close()
	if inode.VersionOf(opened.Attr) != version { // The same holds.
		return true
	}
	same, _ := served.StillIn(who.Origin(), opened.File, ranges)
	return same
}

// Distrust implements [settle.Files].
func (c Copies) Distrust(path string) {
	c.Cache.Forget(path)
	c.Changed(path)
}

// LookAgain implements [settle.Files].
func (c Copies) LookAgain(absolute string, as *origin.Identity, version cache.Version) {
	path, _ := c.Paths.Relative(absolute)
	now, err := c.presentAttr(request.As(as).WithStale(true).Origin(), origin.Target{Path: origin.At(path)}, version)
	if err != nil || now.Ino != version.Inode || inode.VersionOf(now) == version {
		return
	}
	var suspect bool
	c.Lock.Do(func() {
		n := c.Nodes.NodeAt(path)
		suspect = n != nil && inode.VersionOf(n.Attr()) == version && !n.Is(inode.Changed)
		if !suspect {
			return
		}
		c.Nodes.Doubt(n)
		c.Invalidate.AttrLocked(n)
	})
	if suspect {
		c.Cache.Forget(absolute)
	}
}

// ShowsEditsLate implements [settle.Files]. A MooseFS client sends its server a file's new times up
// to a second after its bytes. The server of sshfs has them at once.
func (c Copies) ShowsEditsLate(version cache.Version) bool {
	return c.Origin.LagsBehindData(version.Ctime) && !c.Origin.IsSSHFS()
}

// presentAttr opens the file if nothing less makes the origin's client ask its server.
func (c Copies) presentAttr(who origin.Caller, file origin.Target, known cache.Version) (origin.Attr, error) {
	if !c.Origin.LagsBehindData(known.Ctime) {
		return c.Origin.StatAsAtOpen(who, file)
	}
	opened, err := c.Origin.Open(who, file, unix.O_RDONLY, origin.Mode{})
	if err == nil {
		opened.File.Close()
	}
	return opened.Attr, err
}

var errNotTouched = errors.New("the file has changed, or may be on tape")

// Touch reads a byte of a cached file on the origin. Sites purge files by their access time,
// which never moves for a dataset that every node has cached.
func (c Copies) Touch(absolute string, version cache.Version) error {
	who := request.As(c.User).WithStale(true)
	path, _ := c.Paths.Relative(absolute)
	opened, err := c.Origin.Open(who.Origin(), origin.Target{Path: origin.At(path)}, unix.O_RDONLY, origin.Mode{})
	if err != nil {
		return err
	}
	defer opened.File.Close()
	if inode.VersionOf(opened.Attr) != version || opened.Attr.MayBeOnTape() {
		return errNotTouched
	}
	data, err := opened.File.Read(who.Origin(), 0, 1, origin.AsKnown)
	if err == nil {
		data.Free()
	}
	return err
}
