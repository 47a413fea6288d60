package fs

import (
	"bytes"
	"slices"
	"strings"

	"stagefs/fs/internal/inode"
	"stagefs/fs/internal/openfile"
	"stagefs/fs/internal/request"
	"stagefs/internal/origin"
)

// What programs in a user namespace are shown of owners, groups and ACLs, and what becomes of their
// changes to those; see package rights.

// HideRights is for a mount that programs in a user namespace are about to use. It holds for good.
func (m *Mount) HideRights() {
	h := m.handler
	var already bool
	h.lock.Do(func() {
		already = h.rights.Hides()
		h.rights.Hide()
	})
	if !already {
		h.origin.ReadGroupEntries()
		h.invalidate.Tree(".", func(*inode.Node) {})
	}
}

func (h *handler) hidesRights() (hides bool) {
	h.lock.Do(func() { hides = h.rights.Hides() })
	return hides
}

// inheritHiddenRights comes before a rename. Editors and sed -i copy a file's mode to a new one, which
// then takes its name. It gets what they could not see: the real group, mode and ACL.
func (h *handler) inheritHiddenRights(c request.Caller, rn renaming) error {
	var inherits bool
	h.lock.Do(func() {
		if rn.flags != 0 || rn.moved == nil || rn.victim == nil {
			return
		}
		isNew := openfile.WasMadeLocked(rn.moved) && rn.moved.Attr().Nlink == 1
		inherits = isNew && h.rights.IsCopyOf(rn.moved.Attr(), rn.victim.Attr())
	})
	if !inherits {
		return nil
	}
	var attr origin.Attr
	err := h.files.WithTarget(c, rn.victim, func(from origin.Target) error {
		return h.files.WithTarget(c, rn.moved, func(to origin.Target) (err error) {
			attr, err = h.origin.CopyRights(c.Origin(), from, to)
			return err
		})
	})
	if origin.Missing(err) { // The rename finds out which of the two has gone.
		return nil
	}
	h.lock.Do(func() {
		if err == nil && rn.moved.Attr().SameFile(attr) {
			h.nodes.Altered(rn.moved, attr)
		}
	})
	return err
}

// isACL reports whether an extended attribute is a POSIX ACL. In a user namespace its ids would read
// as -1, and a copy of it could not be set.
func isACL(name string) bool { return strings.HasPrefix(name, "system.posix_acl_") }

// withoutXattrs takes those that match out of a list of names, in place, and returns its new length.
func withoutXattrs(list []byte, match func(name string) bool) int {
	names := bytes.SplitAfter(list, []byte{0})
	names = slices.DeleteFunc(names, func(name []byte) bool { return match(string(name)) })
	return copy(list, bytes.Join(names, nil))
}
