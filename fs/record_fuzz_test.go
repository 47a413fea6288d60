package fs

import (
	"bytes"
	"slices"
	"testing"

	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"

	"stagefs/fs/internal/journal"
	"stagefs/fs/internal/process"
	"stagefs/internal/origin"
)

// recordBreak parts the records of one input.
var recordBreak = []byte("|")

func encoded(kind recordKind, fields func(*journal.Fields)) []byte {
	f := &journal.Fields{Bytes: []byte{byte(kind)}}
	fields(f)
	return f.Bytes
}

func encodedNode(id uint64, mode uint32, places ...place) []byte {
	n := &node{id: id, flags: named, lookups: 1, attr: origin.Attr{Ino: id, Mode: mode, Nlink: uint32(len(places)), Mtime: -1}}
	return encoded(recordNode, (&nodeRecord{node: n, first: places[0], more: places[1:]}).fields)
}

func FuzzAnyRecordsAreRefusedOrGiveASoundTable(f *testing.F) {
	id := uint64(3)
	folder := encodedNode(2, unix.S_IFDIR, place{fuse.FUSE_ROOT_ID, "train"})
	file := encodedNode(id, unix.S_IFREG, place{2, "model.pt"}, place{2, "link"})
	for _, records := range [][][]byte{
		{folder, file, encoded(recordNodeGone, func(f *journal.Fields) { journal.Number(f, &id) })},
		{encodedNode(2, unix.S_IFDIR, place{3, "loop"}), encodedNode(3, unix.S_IFDIR, place{2, "loop"})},
		{folder, file, encoded(recordHandle, (&handleRecord{id: 8, node: id, hasIdentity: true, identity: origin.Identity{Groups: []int{1}}}).fields)},
		{file, encoded(recordSave, func(f *journal.Fields) { saveFields(f, &id, &save{sibling: "s", writers: []process.Thread{7}}) })},
		{encoded(recordCounts, func(f *journal.Fields) { countsFields(f, &id, &[]int64{1, -1}, &[]string{"lost"}) })},
		{encoded(recordAbsent, func(f *journal.Fields) { placeFields(f, &place{2, "missing"}) }), {99}},
	} {
		f.Add(bytes.Join(records, recordBreak))
	}
	f.Fuzz(func(t *testing.T, input []byte) {
		past := newHistory()
		for record := range bytes.SplitSeq(input, recordBreak) {
			if len(record) > 0 && past.apply(record) != nil { // The journal holds no empty record.
				return
			}
		}
		m := &Mount{table: newTable()}
		m.restoreNodes(past)
		for n := range m.nodes.All() {
			id := n.id
			if m.nodes.Get(id) != n || id > m.lastID {
				t.Errorf("node %d is not found by its id, or is past the last, %d", id, m.lastID)
			}
			if n != m.root && n.is(named) && n.child() != n {
				t.Errorf("the name of node %d does not lead to it", id)
			}
			if n.dir == nil {
				continue
			}
			for _, name := range n.dir.names() {
				child := n.dir.get(name)
				if at := (link{n, name}); child.link != at && !slices.Contains(child.extras().links, at) {
					t.Errorf("node %d does not know its name %q", child.id, name)
				}
			}
		}
	})
}
