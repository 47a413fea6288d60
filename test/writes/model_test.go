package writes

import (
	"fmt"
	"hash/crc32"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sys/unix"
	"pgregory.net/rapid"

	"stagefs/test/node"
)

// side is one of the two trees that get the same calls.
type side struct {
	root    string
	handles [4]int // -1 when closed
}

func (s *side) path(name string) string { return s.root + "/" + name }

func (s *side) close(slot int) error {
	fd := s.handles[slot]
	if s.handles[slot] = -1; fd < 0 {
		return nil
	}
	return unix.Close(fd)
}

// openFiles lists the slots that hold a regular file.
func (s *side) openFiles() (slots []int) {
	for slot, fd := range s.handles {
		var stat unix.Stat_t
		if unix.Fstat(fd, &stat) == nil && stat.Mode&unix.S_IFMT == unix.S_IFREG {
			slots = append(slots, slot)
		}
	}
	return slots
}

// model compares a directory in the mount with a plain one.
type model struct {
	mount, plain *side
	names        []string
	users        []user // empty: every call is the test's own
}

// both makes a call on each side, as one of the users, and wants the same answer.
func (m *model) both(t *rapid.T, what string, call func(s *side) (string, error)) {
	run := func(work func()) { work() }
	if len(m.users) > 0 {
		who := rapid.IntRange(0, len(m.users)-1).Draw(t, "user")
		run = m.users[who].run
	}
	var got, want string
	run(func() { got, want = fmt.Sprint(call(m.mount)), fmt.Sprint(call(m.plain)) })
	t.Logf("%s: %s", what, want)
	if got != want {
		t.Fatalf("%s: the mount gave %s, and the plain directory %s", what, got, want)
	}
}

// snapshot describes a tree, with everything that both sides must agree on.
func snapshot(root string) string {
	var lines []string
	err := filepath.WalkDir(root, func(path string, entry fs.DirEntry, err error) error {
		var stat unix.Stat_t
		if err == nil {
			err = unix.Lstat(path, &stat)
		}
		var data []byte
		if err == nil && entry.Type().IsRegular() {
			data, err = os.ReadFile(path)
		}
		target, _ := os.Readlink(path)
		lines = append(lines, fmt.Sprint(path[len(root):], " ", attributes(&stat), " ", crc32.ChecksumIEEE(data), " ", target))
		return err
	})
	return fmt.Sprintln(strings.Join(lines, "\n"), err)
}

func attributes(stat *unix.Stat_t) string {
	size := stat.Size
	if stat.Mode&unix.S_IFMT == unix.S_IFDIR {
		size = 0
	}
	return fmt.Sprintf("mode %o, links %d, owner %d:%d, size %d", stat.Mode, stat.Nlink, stat.Uid, stat.Gid, size)
}

var sampleBytes = func() []byte {
	data := make([]byte, 3*MiB)
	for i := range data {
		data[i] = byte(i + i/251 + i/65521)
	}
	return data
}()

// plant fills a directory.
func plant(n *node.Node, root string, names []string) {
	n.Must(os.MkdirAll(root+"/d/e", 0o777))
	for i, name := range names {
		if !slices.Contains([]string{"c", "d", "d/e", "g", "g/a", "g/m.pt", "n.pt"}, name) {
			size := []int{1300 * KiB, 5000, 300 * KiB, 10}[i%4]
			n.Must(os.WriteFile(root+"/"+name, sampleBytes[i:][:size], 0o644))
		}
	}
	n.Exec("chmod", "-R", "a+w", root)
}

// checkModel runs random calls on fresh pairs of trees.
func checkModel(t *testing.T, n *node.Node, names []string, users []user, flags ...string) {
	// Only files that have rested are cached, so the trees are planted ahead, a batch at a time.
	const batch = 10
	next, want := 0, map[string]string{}
	plantBatch := func() {
		for i := range batch {
			plant(n, n.BackingPath(fmt.Sprint(next+i)), names)
		}
		n.Touched()
		n.Settle()
	}
	plantBatch()
	n.Mount(append(flags, "--cache-size=3M")...)
	rapid.Check(t, func(t *rapid.T) {
		if next > 0 && next%batch == 0 {
			n.Unmount()
			plantBatch()
			n.Mount(append(flags, "--cache-size=3M")...)
		}
		tree := fmt.Sprint(next)
		next++
		closed := [4]int{-1, -1, -1, -1}
		m := &model{&side{n.Path(tree), closed}, &side{n.Origin + "/plain-" + tree, closed}, names, users}
		plant(n, m.plain.root, names)
		func() {
			defer m.closeAll()
			m.compare(t)
			t.Repeat(m.calls())
			m.compare(t)
		}()
		m.compare(t)
		want[tree] = snapshot(m.plain.root)
		n.Must(os.RemoveAll(m.plain.root))
	})
	n.Unmount()
	for tree := range want {
		if got := snapshot(n.BackingPath(tree)); got != want[tree] {
			t.Fatalf("the origin holds\n%sand the plain directory\n%s", got, want[tree])
		}
	}
}

func (m *model) closeAll() {
	for slot := range m.mount.handles {
		_, _ = m.mount.close(slot), m.plain.close(slot)
	}
}

func (m *model) compare(t *rapid.T) {
	if got, want := snapshot(m.mount.root), snapshot(m.plain.root); got != want {
		t.Fatalf("the mount holds\n%sand the plain directory\n%s", got, want)
	}
}

var ordinaryNames = []string{"a", "b", "d/a", "d/e/b", "c", "d", "d/e", "g", "g/a", "d/c"}

func TestRandomCallsGiveWhatAPlainDirectoryGives(t *testing.T) {
	eachTTL(t, func(t *testing.T, n *node.Node, ttl string) {
		n.Origin = n.Backing
		checkModel(t, n, slices.Concat([]string{"m.pt", "d/m.pt"}, ordinaryNames, []string{"g/m.pt", "d/e/n.pt", "n.pt"}), nil, ttl)
	})
}

func TestRandomCallsBySeveralUsersGiveWhatAPlainDirectoryGives(t *testing.T) {
	eachTTL(t, func(t *testing.T, n *node.Node, ttl string) {
		n.NeedRoot("several users")
		n.Origin = n.Backing
		users := []user{newUser(n, 0, 0), newUser(n, 1001, 2001), newUser(n, 1002, 2002, 2001), newUser(n, 1003, 2003)}
		checkModel(t, n, ordinaryNames, users, ttl, "--allow-other")
	})
}

// user is a thread with an identity of its own.
type user chan func()

func newUser(n *node.Node, uid, gid uintptr, groups ...int) user {
	calls := make(user)
	go func() {
		runtime.LockOSThread() // Never unlocked, so that no other goroutine gets this thread.
		for call := range calls {
			call()
		}
	}()
	var err error
	calls.run(func() {
		// Raw calls, because Go's own change every thread.
		err = unix.Setgroups(groups)
		for _, call := range [][2]uintptr{{unix.SYS_SETRESGID, gid}, {unix.SYS_SETRESUID, uid}} {
			if _, _, errno := unix.RawSyscall(call[0], call[1], call[1], call[1]); errno != 0 {
				err = errno
			}
		}
	})
	n.Must(err)
	return calls
}

func (u user) run(work func()) {
	done := make(chan struct{})
	u <- func() {
		defer close(done)
		work()
	}
	<-done
}
