package inode

import (
	"bytes"
	"flag"
	"fmt"
	"maps"
	"slices"
	"testing"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
	"pgregory.net/rapid"

	"stagefs/fs/internal/journal"
	"stagefs/internal/origin"
)

type testOwner struct{}

func (testOwner) MayBecome(n *Node, attr origin.Attr) bool {
	return !n.Is(Open) && (n.Attr().SameFile(attr) || n.Attr().Nlink <= 1)
}
func (testOwner) Needs(*Node) bool                { return false }
func (testOwner) Dropped(*Node)                   {}
func (testOwner) DataChanged(*Node, bool)         {}
func (testOwner) AttrChanging(*Node, origin.Attr) {}

func newMemory(t testing.TB) int {
	t.Helper()
	memory, err := unix.MemfdCreate("journal", unix.MFD_CLOEXEC)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = unix.Close(memory) })
	return memory
}

// openTable does what a server does at its start.
func openTable(t testing.TB, memory int) (*Table, *journal.Log) {
	t.Helper()
	fd, err := unix.Dup(memory)
	if err != nil {
		t.Fatal(err)
	}
	log := journal.NewLog(func(err error) { t.Error(err) })
	table := NewTable(time.Minute, log, func() {})
	table.SetOwner(testOwner{})
	journalled := NewJournalled(table)
	if err := log.Open(fd, journalled); err != nil {
		t.Fatal(err)
	}
	journalled.Restore()
	return table, log
}

// describe gives all that a later server has to know of a table.
func describe(table *Table) map[uint64]string {
	nodes := map[uint64]string{}
	for n := range table.All() {
		var names []string
		for _, at := range n.Dentries() {
			if at.Parent != nil && table.has(at.Parent) {
				names = append(names, fmt.Sprint(at.Key()))
			}
		}
		nodes[n.id] = fmt.Sprintf("%+v flags %b, marks %b, %d references, reader %d, at %v", n.Attr(), n.flags&journalled, n.marks&^Assumed, n.lookups, n.reader, names)
	}
	return nodes
}

// mutator draws changes of a table, as a mount could make them.
type mutator struct {
	*rapid.T
	table *Table
}

func (m mutator) node(match func(*Node) bool) *Node {
	var ids []uint64
	for n := range m.table.All() {
		if match(n) {
			ids = append(ids, n.id)
		}
	}
	if len(ids) == 0 {
		m.Skip("there is no such node")
	}
	slices.Sort(ids)
	return m.table.Get(rapid.SampledFrom(ids).Draw(m.T, "node"))
}

func (m mutator) anyButRoot() *Node {
	return m.node(func(n *Node) bool { return n.id != RootID })
}

func (m mutator) named() *Node {
	return m.node(func(n *Node) bool { return n.id != RootID && n.Is(Named) })
}

func (m mutator) dentry() Dentry {
	return Dentry{m.node((*Node).IsDir), rapid.SampledFrom([]string{"a", "aa", "aba"}).Draw(m.T, "name")}
}

func (m mutator) attr(kind uint32) origin.Attr {
	return origin.Attr{
		Ino: rapid.Uint64Range(1, 4).Draw(m.T, "inode"), Mode: uint16(kind),
		Nlink: rapid.Uint32Range(1, 3).Draw(m.T, "links"), Size: rapid.Int64Range(0, 1).Draw(m.T, "size"),
		Atime: rapid.Int64().Draw(m.T, "atime"), Blocks: rapid.Int64().Draw(m.T, "blocks"), GID: rapid.Uint32().Draw(m.T, "group"),
	}
}

func isAbove(top, n *Node) bool {
	for ; n != nil; n = n.dentry.Parent {
		if n == top {
			return true
		}
	}
	return false
}

func (m mutator) steps() map[string]func() {
	table := m.table
	return map[string]func(){
		"look up": func() {
			kind := rapid.SampledFrom([]uint32{unix.S_IFDIR, unix.S_IFREG, unix.S_IFREG, unix.S_IFLNK}).Draw(m.T, "kind")
			table.Reference(table.Place(m.dentry(), m.attr(kind), table.Now()))
		},
		"miss": func() {
			at := m.dentry()
			table.Unlink(at)
			table.Negative.Add(at.Key())
		},
		"forget": func() { table.Forget(m.anyButRoot().id, rapid.Uint64Range(1, 3).Draw(m.T, "count")) },
		"retire": func() { table.Retire(m.anyButRoot()) },
		"remove": func() {
			n := m.named()
			table.Remove(n, n.dentry)
			table.Collect(n)
		},
		"rename": func() {
			n, to := m.named(), m.dentry()
			if isAbove(n, to.Parent) || isAbove(to.Child(), n) {
				m.Skip("the kernel refuses that")
			}
			table.Move(n.dentry, to, n, nil)
		},
		"write": func() { table.MarkChanged(m.anyButRoot()) },
		"alter": func() {
			n := m.anyButRoot()
			table.Altered(n, m.attr(n.Attr().Kind()))
		},
		"permit": func() { table.Permit(m.anyButRoot(), rapid.Uint32Range(0, 2).Draw(m.T, "user")) },
		"set": func() {
			table.Set(m.anyButRoot(), Pinned)
			table.Mark(m.anyButRoot(), Marks(rapid.Uint8().Draw(m.T, "marks")))
		},
		"clear": func() {
			table.Clear(m.anyButRoot(), Pinned)
			table.Unmark(m.anyButRoot(), Marks(rapid.Uint8().Draw(m.T, "marks")))
		},
		"snapshot": func() { NewJournalled(table).SnapshotParts(journal.AllParts) },
	}
}

func TestReplayingTheJournalGivesTheSameTable(t *testing.T) {
	for name, value := range map[string]string{"rapid.seed": "1", "rapid.checks": "60", "rapid.steps": "80"} {
		if given := flag.Lookup(name); given.Value.String() == given.DefValue {
			_ = given.Value.Set(value)
		}
	}
	rapid.Check(t, func(rt *rapid.T) {
		memory := newMemory(t)
		table, log := openTable(t, memory)
		defer log.Close()
		actions := map[string]func(*rapid.T){}
		for name := range (mutator{rt, table}).steps() {
			actions[name] = func(rt *rapid.T) {
				mutator{rt, table}.steps()[name]()
				table.Commit()
				log.Commit()
			}
		}
		rt.Repeat(actions)

		replayed, replayedLog := openTable(t, memory)
		defer replayedLog.Close()
		if got, want := describe(replayed), describe(table); !maps.Equal(got, want) {
			rt.Fatalf("the journal gives\n%v\nand the table has\n%v", got, want)
		}
		for n := range replayed.All() {
			if err := replayed.check(n); err != nil {
				rt.Fatalf("node %d: %v", n.id, err)
			}
		}
		for key := range table.Negative.until {
			if _, known := replayed.Negative.until[key]; !known {
				rt.Fatalf("the negative dentry %v is lost", key)
			}
		}
		if replayed.LastID() != table.LastID() {
			rt.Fatalf("the last id is %d, not %d", replayed.LastID(), table.LastID())
		}
	})
}

func TestANodeStaysWhileTheKernelMayHoldIt(t *testing.T) {
	table, log := openTable(t, newMemory(t))
	defer log.Close()
	for _, c := range []struct {
		counted, forgotten uint64
		stays              bool
	}{{3, 2, true}, {3, 3, false}, {100_000, 99_999, true}} {
		n := table.NewUnnamed(origin.Attr{Mode: unix.S_IFREG})
		for range c.counted {
			table.Reference(n)
		}
		table.Forget(n.id, c.forgotten)
		if stays := table.has(n); stays != c.stays {
			t.Errorf("with %d counted and %d forgotten, the node stays: %v", c.counted, c.forgotten, stays)
		}
	}
}

func TestAKeptNameLeadsToItsNodeUntilTheKernelForgetsThat(t *testing.T) {
	table, log := openTable(t, newMemory(t))
	defer log.Close()
	table.KeepNames()
	at := Dentry{table.Root(), "model"}
	n := table.Place(at, origin.Attr{Ino: 2, Mode: unix.S_IFREG, Nlink: 1}, 0)
	table.Reference(n)
	for what, change := range map[string]func(){
		"removed":  func() { table.Unlink(at) },
		"changed":  func() { table.Retire(n) },
		"replaced": func() { table.Place(at, origin.Attr{Ino: 3, Mode: unix.S_IFDIR}, table.Now()) },
	} {
		change()
		if at.Child() != n {
			t.Fatalf("a file that was %s has lost its name", what)
		}
	}
	table.Forget(n.id, 1)
	table.Unlink(at)
	if at.Child() != nil {
		t.Error("a name that the kernel has forgotten is still kept")
	}
}

func TestANodeFitsItsSizeClass(t *testing.T) {
	if size := unsafe.Sizeof(Node{}); size > 96 {
		t.Errorf("a node takes %d bytes", size)
	}
}

func encodedNode(id uint64, mode uint32, names ...Key) []byte {
	row := nodeRow{
		colID: int64(id), colParent: int64(names[0].Parent), colFlags: int64(Named), colLookups: 1,
		colIno: int64(id), colMode: int64(mode), colNlink: int64(len(names)), colMtime: -1,
	}
	fields := &journal.Fields{Bytes: []byte{byte(journal.Node)}}
	(&nodeRecord{row, names[0].Name, names[1:]}).fields(fields, &nodeRecord{})
	return fields.Bytes
}

func FuzzAnyRecordsAreRefusedOrGiveASoundTable(f *testing.F) {
	recordBreak := []byte("|")
	dir := encodedNode(5, unix.S_IFDIR, Key{RootID, "train"})
	file := encodedNode(2, unix.S_IFREG, Key{5, "model.pt"}, Key{5, "link"})
	for _, records := range [][][]byte{
		{dir, file, {byte(journal.NodeGone), 2}},
		{encodedNode(5, unix.S_IFDIR, Key{3, "loop"}), encodedNode(3, unix.S_IFDIR, Key{5, "loop"})},
		{dir, {byte(journal.NegativeDentry), 5, 1, 'x'}, {99}},
	} {
		f.Add(bytes.Join(records, recordBreak))
	}
	f.Fuzz(func(t *testing.T, input []byte) {
		table := NewTable(0, journal.NewLog(nil), func() {})
		table.SetOwner(testOwner{})
		journalled := NewJournalled(table)
		for record := range bytes.SplitSeq(input, recordBreak) {
			if len(record) == 0 { // The journal holds no empty record.
				continue
			}
			fields := &journal.Fields{Bytes: record[1:], Reading: true}
			journalled.Replay(journal.Kind(record[0]), fields)
			if fields.Err != nil {
				return
			}
		}
		journalled.Restore()
		for n := range table.All() {
			if err := table.check(n); err != nil {
				t.Errorf("node %d: %v", n.id, err)
			}
		}
	})
}
