package fs

import (
	"bytes"
	"slices"
	"strings"

	"github.com/hanwen/go-fuse/v2/fuse"

	"stagefs/fs/internal/inode"
	"stagefs/fs/internal/rights"
	"stagefs/internal/origin"
)

// What programs in a user namespace are shown of owners, groups and ACLs, and what becomes of their
// changes to those; see package rights.

// startHidingRights comes before the first call to the origin.
func (m *Mount) startHidingRights() {
	if m.hidesRights() && m.policy.Shared() {
		m.origin.ReadGroupEntries()
	}
}

// HideRights is for a mount that programs in a user namespace are about to use. It holds for good.
func (m *Mount) HideRights() {
	var already bool
	m.lock.Do(func() {
		already = m.hidesRightsLocked()
		m.nodes.Set(m.nodes.Root(), inode.OneUser)
	})
	if !already {
		m.origin.ReadGroupEntries()
		m.expireTree(".", func(*node) {})
	}
}

func (co *core) hidesRights() (hides bool) {
	co.lock.Do(func() { hides = co.hidesRightsLocked() })
	return hides
}

func (co *core) hidesRightsLocked() bool {
	return co.config.OneUser || co.nodes.Root().Is(inode.OneUser)
}

// shownGID is the one group that the namespace maps. Were a file shown with another, programs that
// keep a file's group, such as rsync -a, would get an error for trying.
func (co *core) shownGID() uint32 {
	if co.config.User != nil {
		return co.config.User.GID
	}
	return ownGID
}

func (co *core) showRightsLocked(n *node, attr origin.Attr, out *fuse.Attr) {
	if !co.hidesRightsLocked() {
		return
	}
	out.Gid = co.shownGID()
	if co.policy.Shared() { // A scratch is private.
		out.Mode = rights.Shown(attr, out.Gid)
	}
	if co.config.OwnIDs && !isColleaguesLocked(n) {
		out.Uid = ownUID
	}
}

// isColleaguesLocked picks the files that keep their owner even with OwnIDs: those that the user cannot
// write, but could remove by mistake. The kernel refuses every change to a file whose owner is not mapped.
func isColleaguesLocked(n *node) bool {
	const othersWrite = 0o022
	dir := n.Dentry().Parent
	if dir == nil || n.Attr().Mode&othersWrite != 0 {
		return false
	}
	return dir.Attr().UID == ownUID || dir.Attr().Mode&othersWrite != 0
}

// interpretLocked turns a change that a program has worked out from what it was shown into the one that it means.
func (co *core) interpretLocked(n *node, change *origin.Change) {
	if !co.hidesRightsLocked() {
		return
	}
	// It can name no ids but its own. To set both is to copy them from a file that was shown with them.
	if change.UID != nil && change.GID != nil && *change.GID == co.shownGID() && (co.config.OwnIDs || *change.UID == n.Attr().UID) {
		change.UID, change.GID = nil, nil
	}
	// The mode for a file that has just been written may be a copy of another file's.
	if change.Mode != nil && co.policy.Shared() && !n.Is(inode.Made|inode.Unsynced) {
		change.Mode = new(rights.Meant(*change.Mode, n.Attr(), co.shownGID()))
	}
}

// inheritHiddenRights comes before a rename. Editors and sed -i copy a file's mode to a new one, which
// then takes its name. It gets what they could not see: the real group, mode and ACL.
func (ns *names) inheritHiddenRights(c caller, rn renaming) error {
	var inherits bool
	ns.lock.Do(func() {
		if !ns.hidesRightsLocked() || !ns.policy.Shared() || rn.flags != 0 || rn.moved == nil || rn.victim == nil {
			return
		}
		made, old := rn.moved.Attr(), rn.victim.Attr()
		isNew := rn.moved.Is(inode.Made) && made.Nlink == 1
		inherits = isNew && old.IsRegular() && uint32(made.Mode) == rights.Shown(old, ns.shownGID())
	})
	if !inherits {
		return nil
	}
	var attr origin.Attr
	err := ns.paths.withTarget(c, rn.victim, func(from origin.Target) error {
		return ns.paths.withTarget(c, rn.moved, func(to origin.Target) (err error) {
			attr, err = ns.origin.CopyRights(c.Caller, from, to)
			return err
		})
	})
	if origin.Missing(err) { // The rename finds out which of the two has gone.
		return nil
	}
	ns.lock.Do(func() {
		if err == nil && rn.moved.Attr().SameFile(attr) {
			ns.nodes.Altered(rn.moved, attr)
		}
	})
	return err
}

// isACL reports whether an extended attribute is a POSIX ACL. In a user namespace its ids would read
// as -1, and a copy of it could not be set.
func isACL(name string) bool { return strings.HasPrefix(name, "system.posix_acl_") }

// withoutACLs takes those out of a list of names, in place, and returns its new length.
func withoutACLs(list []byte) int {
	names := bytes.SplitAfter(list, []byte{0})
	names = slices.DeleteFunc(names, func(name []byte) bool { return isACL(string(name)) })
	return copy(list, bytes.Join(names, nil))
}
