package layout

import (
	"regexp"
	"strings"

	"golang.org/x/sys/unix"

	"stagefs/internal/service/control"
	"stagefs/internal/service/mounts"
	"stagefs/internal/treedir"
)

// Tree is a staged tree that a job has been given. A run inside that job uses it too.
type Tree struct {
	Source control.Path `json:"source"`
	At     control.Path `json:"at"`    // the directory that it stands for, with symbolic links resolved
	Name   control.Path `json:"name"`  // At as it was typed
	Point  control.Path `json:"point"` // where the job finds it
}

// DraftName is where a bind is made read-only before it is put in its place. A remount does not reach
// the copies of a mount in other namespaces, but a new bind starts with the flags of its source.
const DraftName = "/.draft"

// TryBind tells whether [BindTree] is allowed.
func TryBind(root string) error {
	return withDraft(root, root+DraftName, func(string) error { return nil })
}

// BindTree shows a directory read-only at path under root. Inside another mount, path must exist.
func BindTree(root, path, source string) error {
	table, err := mounts.Read()
	if err != nil {
		return err
	}
	if !mounts.Within(table.Holder(root+path).Point, root) {
		if _, err := MakePoint(root, path); err != nil {
			return err
		}
	}
	return withDraft(root, source, func(draft string) error { return mounts.Cover(draft, root+path) })
}

func withDraft(root, source string, use func(draft string) error) error {
	draft, err := MakePoint(root, DraftName)
	if err != nil {
		return err
	}
	defer func() { _ = unix.Rmdir(draft) }()
	if err := mounts.BindReadOnly(source, draft); err != nil {
		return err
	}
	defer detach(draft)
	return use(draft)
}

// treeRoot matches a tree's files as a path in the cache's file system. The cache may be all of that.
var treeRoot = regexp.MustCompile("/" + treedir.Name + "/[^/]+/files(/|$)")

// Unbind detaches the binds of trees at or under dir. Those inside another mount go with that: the way to them
// leads through names that a user could turn into symbolic links.
func Unbind(dir string) {
	table, _ := mounts.Read()
	for _, m := range table.Outermost(dir) {
		if treeRoot.MatchString(m.Root) || strings.HasSuffix(m.Point, DraftName) {
			detach(m.Point)
		}
	}
}

func detach(point string) { _ = unix.Unmount(point, unix.MNT_DETACH|unix.UMOUNT_NOFOLLOW) }
