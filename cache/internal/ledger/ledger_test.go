package ledger

import (
	"flag"
	"fmt"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"
	"sync"
	"syscall"
	"testing"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
	"pgregory.net/rapid"

	"stagefs/cache/internal/store"
	"stagefs/cache/internal/wire"
	"stagefs/internal/rpc"
)

func TestMain(m *testing.M) {
	_ = flag.Set("rapid.seed", "1")
	_ = flag.Set("rapid.checks", "40")
	checkInvariants = true
	os.Exit(m.Run())
}

func openLedger(dir string, limit int64) *Ledger {
	l := Open(Options{Dir: dir, Limit: &Size{Bytes: limit}, Log: slog.New(slog.DiscardHandler), Claim: func() error { return nil }})
	<-l.loaded
	return l
}

// join starts a session whose calls the test makes directly.
func join(l *Ledger, mount string) *session {
	conn, _, _ := rpc.Pair()
	s := newSession(l, conn)
	s.begin(wire.Hello{Mount: mount})
	return s
}

func allocated(dir string) (total int64) {
	_ = filepath.WalkDir(dir, func(path string, _ fs.DirEntry, _ error) error {
		if info, err := os.Lstat(path); err == nil {
			total += info.Sys().(*syscall.Stat_t).Blocks * 512
		}
		return nil
	})
	return total
}

type step struct {
	Action               string
	File, Chunk, Version int
}

var actions = []string{"store", "store", "store", "store", "cancel", "fail", "die", "evict", "forget", "pin", "unpin", "hold", "leave", "save"}

var steps = rapid.SliceOfN(rapid.Custom(func(t *rapid.T) step {
	return step{
		rapid.SampledFrom(actions).Draw(t, "action"), rapid.IntRange(0, 7).Draw(t, "file"),
		rapid.IntRange(0, 2).Draw(t, "chunk"), rapid.SampledFrom([]int{0, 0, 0, 1}).Draw(t, "version"),
	}
}), 10, 30)

var zeros = make([]byte, store.ChunkSize)

// player is a client that shares its files with the others.
type player struct {
	mount   string
	session *session
}

func (p *player) play(s step) error {
	l, path := p.session.ledger, fmt.Sprint("/o/", s.File%2, "/", s.File)
	var report wire.Report
	switch s.Action {
	case "evict":
		l.Evict([]string{path})
	case "save":
		l.Save()
	case "forget":
		report.Forgets = []string{path}
	case "pin", "unpin":
		report.Pins = []wire.Pin{{Path: path, Pinned: s.Action == "pin"}}
	case "leave":
		report.Left = true
	default:
		return p.fill(s, path)
	}
	p.session.apply(&report)
	return nil
}

func (p *player) fill(s step, path string) error {
	l := p.session.ledger
	version := store.Version{Size: 3*store.ChunkSize - int64(s.File)*100_000, Mtime: int64(s.Version)}
	call := wire.Call{Path: path, Version: version, Chunk: int64(s.Chunk), Right: wire.Right(s.File % 3)}
	l.lock()
	call.Claim = wire.Claim{Issuer: l.table.issuer, Claim: l.table.policy.Now()}
	l.unlock()
	grant := p.session.reserve(&call)
	if grant.Verdict != wire.Granted {
		return nil
	}
	l.lock()
	b := l.table.budget
	l.unlock()
	if b.used+b.reserved.Bytes > b.limit {
		return fmt.Errorf("room was granted past the limit: %+v", b)
	}
	outcome := wire.Outcome{ID: grant.ID, Chunk: call.Chunk, Stored: s.Action == "store" || s.Action == "hold"}
	if s.Action != "cancel" {
		fd, err := l.dir.OpenFile(grant.ID, unix.O_WRONLY|unix.O_CREAT)
		if err != nil {
			return err
		}
		_, err = unix.Pwrite(fd, zeros[:version.ChunkLength(call.Chunk)], call.Chunk*store.ChunkSize)
		_ = unix.Close(fd)
		if err != nil {
			return err
		}
	}
	switch s.Action {
	case "die":
		l.lock()
		p.session.end()
		l.unlock()
		p.session = join(l, p.mount)
		return nil
	case "fail":
		outcome.Errno = unix.EFBIG
	}
	p.session.apply(&wire.Report{Uses: []wire.Use{{ID: grant.ID, Used: true, Held: s.Action == "hold"}}, Outcomes: []wire.Outcome{outcome}})
	return nil
}

// Every unlock also checks the invariants, and panics if one does not hold.
func TestTheLedgerNeverPassesItsLimit(t *testing.T) {
	rapid.Check(t, func(rt *rapid.T) {
		dir, limit := t.TempDir(), rapid.Int64Range(1<<20, 12<<20).Draw(rt, "limit")
		l := openLedger(dir, limit)
		defer func() { l.Close() }()
		var players sync.WaitGroup
		failures := make([]error, 4)
		for i := range failures {
			script := steps.Draw(rt, "steps")
			p := &player{fmt.Sprint(i), join(l, fmt.Sprint(i))}
			players.Go(func() {
				for _, s := range script {
					if failures[i] == nil {
						failures[i] = p.play(s)
					}
				}
			})
		}
		players.Wait()
		for _, err := range failures {
			if err != nil {
				rt.Fatal(err)
			}
		}
		l.Save()
		if blocks := allocated(dir); blocks > limit {
			rt.Fatalf("%d bytes are allocated under a limit of %d", blocks, limit)
		}

		if rapid.Bool().Draw(rt, "restart") {
			l.Close()
			l = openLedger(dir, limit)
		}
		l.lock()
		l.disconnectLocked()
		for _, a := range l.accounts.byID {
			l.closeAccountLocked(a)
		}
		l.unlock()
		l.Clean()
		l.lock()
		defer l.unlock()
		b := l.table.budget
		if b != (budget{limit: b.limit, block: b.block, measured: b.measured, written: b.written}) || len(l.table.dirs) != 0 {
			rt.Fatalf("an empty cache has charges or directories: %+v, %v", b, l.table.dirs)
		}
		if blocks := allocated(filepath.Join(dir, "data")); blocks > 4096 {
			rt.Fatalf("an empty cache has %d bytes of data", blocks)
		}
	})
}

func TestPinsOfASuspendedMountOutlastTheEmbargo(t *testing.T) {
	dir := t.TempDir()
	mount := filepath.Join(dir, mountsDir, "a")
	if err := os.MkdirAll(mount, 0o700); err != nil {
		t.Fatal(err)
	}
	l := openLedger(dir, 64<<20)
	markDeclared(&l.dir, "a")
	p := &player{"a", join(l, "a")}
	for _, s := range []step{{Action: "store"}, {Action: "store", File: 1}, {Action: "pin"}} {
		if err := p.play(s); err != nil {
			t.Fatal(err)
		}
	}
	l.Close()
	keeper, err := os.Open(mount)
	if err != nil || unix.Flock(int(keeper.Fd()), unix.LOCK_EX) != nil {
		t.Fatal("cannot lock the mount's directory", err)
	}
	defer keeper.Close()

	l = openLedger(dir, 64<<20)
	defer l.Close()
	filesAfterEvictingAll := func() int64 {
		l.evictor.makeWay(false, func(space) room { return room{Bytes: 1 << 40} })
		return l.State().Files
	}
	if files := filesAfterEvictingAll(); files != 2 {
		t.Errorf("%d files are left during the embargo", files)
	}
	l.lock()
	l.embargo.since = time.Now().Add(-embargoLimit)
	l.unlock()
	if files := filesAfterEvictingAll(); files != 1 {
		t.Errorf("%d files are left after e", files)
	}
	join(l, "a").apply(&wire.Report{Declared: true})
	if files := filesAfterEvictingAll(); files != 0 {
		t.Errorf("%d files are left although the mount declared no pin", files)
	}
}

func TestAnEntryStaysSmall(t *testing.T) {
	if size := unsafe.Sizeof(entry{}); size > 72 {
		t.Errorf("an entry takes %d bytes", size)
	}
}

func TestEntriesKeepTheirPathsWhileSlotsAndNamesAreUsedAgain(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		table := newTable()
		paths := map[uint64]string{} // of all that are charged
		for id := range uint64(200) {
			path := fmt.Sprint("/o/", rapid.IntRange(0, 1).Draw(t, "dir"), "/", rapid.IntRange(0, 12).Draw(t, "name"))
			switch old := table.find(path); {
			case old == nil:
				table.list(path, store.SmallCopy(id+1, store.Version{Size: 1}, uint32(id+1)))
				paths[id+1] = path
			case rapid.Bool().Draw(t, "held"):
				table.unlist(old)
			default:
				delete(paths, old.id)
				table.unlist(old)
				table.unbook(old)
			}
		}
		for id, path := range paths {
			e := table.byID(id)
			if e.path() != path || e.content().Sum(0) != uint32(id) || e.unlisted == (table.find(path) == e) {
				t.Fatalf("%s has become %+v", path, e.record())
			}
		}
	})
}

func TestADirectoryThatAClientHasForgottenIsNotWatched(t *testing.T) {
	l := openLedger(t.TempDir(), 64<<20)
	defer l.Close()
	s := join(l, "a")
	s.list("/a/")
	s.list("/b/")
	s.apply(&wire.Report{Unwatched: []string{"/a/"}})
	if _, watched := s.watched["/b/"]; !watched || len(s.watched) != 1 {
		t.Errorf("it watches %v", s.watched)
	}
}
