package ledger

import (
	"os"
	"testing"

	"stagefs/cache/internal/store"
	"stagefs/cache/internal/wire"
	"stagefs/internal/treedir"
)

const mib = store.ChunkSize

// grove makes trees in a ledger as jobs do. They have no files, since the ledger goes by their notes.
type grove struct {
	*testing.T
	*Ledger
}

func newGrove(t *testing.T, limit int64) grove {
	l := openLedger(t.TempDir(), limit)
	t.Cleanup(l.Close)
	return grove{t, l}
}

func (g grove) begin(key string, number int, base string) (treedir.Generation, *os.File) {
	made, hold, err := treedir.Begin(g.options.Dir, key, number, treedir.Note{Source: []byte("/data/" + key), Base: base})
	if err != nil {
		g.Fatal(err)
	}
	g.Cleanup(func() { _ = hold.Close() })
	return made, hold
}

func (g grove) fits(made treedir.Generation, bytes, shared int64) bool {
	size := treedir.Size{Bytes: bytes}
	lacking, err := g.ResizeTree(made.Name(), treedir.Usage{Reserved: size, Taken: size, Shared: treedir.Size{Bytes: shared}})
	if err != nil {
		g.Fatal(err)
	}
	return lacking == treedir.Size{}
}

func (g grove) finish(key string, bytes int64) (treedir.Generation, *os.File) {
	made, hold := g.begin(key, 1, "")
	if !g.fits(made, bytes, 0) || made.WriteManifest(nil) != nil {
		g.Fatalf("the tree %s cannot be made", key)
	}
	return made, hold
}

func (g grove) idle(key string, bytes int64) treedir.Generation {
	made, hold := g.finish(key, bytes)
	_ = hold.Close()
	return made
}

// cacheFile stores a file of one chunk that no live mount has used.
func (g grove) cacheFile(path string) (granted bool) {
	s := join(g.Ledger, "mount")
	g.evictor.reap()
	reply := s.reserve(&wire.Call{Path: path, Version: store.Version{Size: mib}, Right: wire.RightEarned})
	s.apply(&wire.Report{Outcomes: []wire.Outcome{{ID: reply.ID, Stored: true}}})
	return reply.Verdict == wire.Granted
}

func TestTheTreeThatWasUsedLongestAgoGivesWayAndAHeldOneNever(t *testing.T) {
	g := newGrove(t, 100*mib)
	held, _ := g.finish("aa", 30*mib)
	older, newer := g.idle("bb", 30*mib), g.idle("cc", 30*mib)
	_ = newer.Touch()
	g.finish("dd", 30*mib)
	if !held.Whole() || older.Whole() || !newer.Whole() {
		t.Errorf("held, older and newer are there: %v, %v, %v", held.Whole(), older.Whole(), newer.Whole())
	}
}

func TestATreeThatCannotFitEvictsNothing(t *testing.T) {
	g := newGrove(t, 100*mib)
	g.finish("aa", 40*mib)
	idle := g.idle("bb", 40*mib)
	if large, _ := g.begin("cc", 1, ""); g.fits(large, 70*mib, 0) || !idle.Whole() {
		t.Errorf("it was granted, or the idle tree went: %+v", g.State())
	}
}

func TestLinkedFilesAreChargedOnceAndStayChargedWhenTheirBaseGoes(t *testing.T) {
	g := newGrove(t, 100*mib)
	base, holdsBase := g.finish("aa", 80*mib)
	next, _ := g.begin("aa", 2, base.Name())
	if !g.fits(next, 85*mib, 75*mib) || g.State().Used/mib != 90 {
		t.Fatalf("beside its base: %+v", g.State())
	}
	_ = holdsBase.Close()
	g.evictor.reap()
	if base.Whole() || g.State().Used/mib != 85 {
		t.Errorf("without its base: %+v", g.State())
	}
}

func TestANewLedgerChargesForTreesAndRemovesAnAbandonedOne(t *testing.T) {
	dir := t.TempDir()
	first := grove{t, openLedger(dir, 100*mib)}
	first.idle("aa", 10*mib)
	growing, _ := first.begin("bb", 1, "")
	abandoned, hold := first.begin("cc", 1, "")
	first.fits(growing, 20*mib, 0)
	first.fits(abandoned, 40*mib, 0)
	first.Close()
	_ = hold.Close()
	second := openLedger(dir, 100*mib)
	defer second.Close()
	second.evictor.reap()
	if used := second.State().Used / mib; used != 30 || !abandoned.Used().IsZero() {
		t.Errorf("%d MiB are charged, and the abandoned tree was used at %v", used, abandoned.Used())
	}
}

func TestACopyGoesBeforeATreeOnlyIfItIsOlder(t *testing.T) {
	g := newGrove(t, 11*mib+mib/2)
	g.cacheFile("/old")
	tree := g.idle("aa", 10*mib)
	_ = tree.Touch()
	if !g.cacheFile("/new") || !tree.Whole() || len(g.Copies("/old")) > 0 {
		t.Fatalf("the old copy was to go, and there is %v", g.Copies("/"))
	}
	if !g.cacheFile("/newer") || tree.Whole() || len(g.Copies("/new")) == 0 {
		t.Errorf("the tree was to go, and there is %v", g.Copies("/"))
	}
}
