package openfile

import "stagefs/fs/internal/inode"

var stateNames = [...]string{
	young: "young", cached: "cached", edited: "edited", live: "live", rested: "rested", written: "written",
	contended: "contended", saving: "saving", discarded: "discarded", choosing: "choosing", passthrough: "passthrough",
	outdated: "outdated", closed: "closed",
}

// State names a node's state.
func (t *Table) State(n *inode.Node) (name string) {
	name = stateNames[closed]
	t.lock.Do(func() {
		if f := t.fileOf(n); f != nil {
			name = stateNames[f.state]
		}
	})
	return name
}
