// Package rights keeps what a mount shows of owners, groups and ACLs; see package shown.
package rights

import (
	"stagefs/fs/internal/inode"
	"stagefs/fs/internal/journal"
	"stagefs/fs/internal/request"
	"stagefs/internal/origin"
	"stagefs/internal/shown"
)

// Config describes a mount's programs.
type Config struct {
	OneUser bool   // they are in a user namespace that maps one user and one group
	OwnIDs  bool   // every file is then to be shown as the server's user's
	Private bool   // nobody else can reach the files, as in a scratch
	Lower   bool   // the mount is the lower layer of an overlay
	GID     uint32 // the one group that such a namespace maps
}

// View is what a mount's programs are shown of owners, groups and ACLs, and what becomes of their
// changes to those. Its methods run inside a step.
type View struct {
	config  Config
	records *journal.Log
	hides   bool
}

// NewView journals in that log.
func NewView(config Config, records *journal.Log) *View {
	return &View{config: config, records: records, hides: config.OneUser}
}

// Hides reports whether programs in a user namespace use the mount.
func (v *View) Hides() bool { return v.hides }

// Hide is for a mount that such programs are about to use. It holds for good.
func (v *View) Hide() {
	v.hides = true
	v.Snapshot()
}

// Snapshot journals the view.
func (v *View) Snapshot() {
	if v.hides {
		v.records.RecordID(journal.HidesRights, 1)
	}
}

// Replay takes up an earlier server's view.
func (v *View) Replay(kind journal.Kind, _ *journal.Fields) {
	v.hides = v.hides || kind == journal.HidesRights
}

// Show turns a node's attributes into those that programs see.
func (v *View) Show(n *inode.Node, attr origin.Attr) origin.Attr {
	if !v.hides {
		return attr
	}
	actual := attr
	if !v.config.Private {
		attr.Mode = uint16(shown.Mode(attr, v.config.GID))
	}
	if v.config.Lower && v.config.OwnIDs && attr.UID != request.OwnUID {
		attr.UID = request.OwnUID
		attr.Mode = uint16(shown.ModeAsOwn(actual, v.config.GID))
	}
	// With any other group, programs that keep a file's group, such as rsync -a, would get an error for trying.
	attr.GID = v.config.GID
	if v.config.OwnIDs && !isColleagues(n) {
		attr.UID = request.OwnUID
	}
	return attr
}

// isColleagues picks the files that keep their owner even with OwnIDs: those that the user cannot
// write, but could remove by mistake. The kernel refuses every change to a file whose owner is not mapped.
func isColleagues(n *inode.Node) bool {
	const othersWrite = 0o022
	dir := n.Dentry().Parent
	if dir == nil || n.Attr().Mode&othersWrite != 0 {
		return false
	}
	return dir.Attr().UID == request.OwnUID || dir.Attr().Mode&othersWrite != 0
}

// Interpret turns a change that a program has worked out from what it was shown into the one that it
// means. isNew says that the file has just been made or written, so its mode may be a copy of another's.
func (v *View) Interpret(n *inode.Node, change *origin.Change, isNew bool) {
	if !v.hides {
		return
	}
	// It can name no ids but its own. To set both is to copy them from a file that was shown with them.
	setsBoth := change.UID != nil && change.GID != nil
	if setsBoth && *change.GID == v.config.GID && (v.config.OwnIDs || *change.UID == n.Attr().UID) {
		change.UID, change.GID = nil, nil
	}
	if change.Mode != nil && !v.config.Private && !isNew {
		change.Mode = new(shown.Meant(*change.Mode, n.Attr(), v.config.GID))
	}
}

// IsCopyOf reports whether a new file has the mode that an old one was shown with.
func (v *View) IsCopyOf(made, old origin.Attr) bool {
	return v.hides && !v.config.Private && old.IsRegular() && uint32(made.Mode) == shown.Mode(old, v.config.GID)
}
