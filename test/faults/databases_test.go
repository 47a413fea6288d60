package faults

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"strings"
	"sync/atomic"
	"testing"
	"unsafe"

	"golang.org/x/sys/unix"

	"stagefs/test/node"
)

// lmdbUser locks and maps a lock file as LMDB does. The mapping has the number of the last commit, which
// whoever is alone takes from the data file. For each line of input it commits, and prints the number.
var lmdbUser = node.Child{Name: "lmdb-user", Main: func(args []string) error {
	lockFile, lockErr := os.OpenFile(args[0], os.O_RDWR|os.O_CREATE, 0o644)
	if lockErr != nil {
		return lockErr
	}
	defer lockFile.Close()
	lock := func(command int, kind int16) error {
		for {
			if err := unix.FcntlFlock(lockFile.Fd(), command, &unix.Flock_t{Type: kind, Len: 1}); !errors.Is(err, unix.EINTR) {
				return err
			}
		}
	}
	alone := lock(unix.F_SETLK, unix.F_WRLCK) == nil
	var err error
	if alone {
		err = lockFile.Truncate(8192)
	} else {
		err = lock(unix.F_SETLKW, unix.F_RDLCK)
	}
	table, mapErr := unix.Mmap(int(lockFile.Fd()), 0, 8192, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED)
	data, dataErr := os.OpenFile(args[1], os.O_RDWR|os.O_CREATE, 0o644)
	if err := errors.Join(err, mapErr, dataErr); err != nil {
		return err
	}
	last := (*atomic.Int64)(unsafe.Pointer(&table[0]))
	if alone {
		size, err := data.Seek(0, io.SeekEnd)
		last.Store(size)
		if err := errors.Join(err, lock(unix.F_SETLK, unix.F_RDLCK)); err != nil {
			return err
		}
	}
	for input := bufio.NewScanner(os.Stdin); input.Scan(); {
		number := last.Add(1)
		if _, err := data.WriteAt([]byte{'x'}, number-1); err != nil {
			return err
		}
		fmt.Println(number)
	}
	return data.Close()
}}

// A session is a program that answers each line of input with one of output.
type session struct {
	n      *node.Node
	input  io.WriteCloser
	output *bufio.Reader
	ending *call
}

func startSession(n *node.Node, command *exec.Cmd) *session {
	input, err := command.StdinPipe()
	n.Must(err)
	output, theirs, err := os.Pipe()
	n.Must(err)
	defer theirs.Close()
	command.Stdout, command.Stderr = theirs, theirs
	return &session{n, input, bufio.NewReader(output), start(n, command)}
}

// ask sends a line. The call fails unless the answer has want in it.
func (s *session) ask(line, want string) *call {
	return begin(s.n, func() error {
		_, _ = io.WriteString(s.input, line+"\n")
		answer, err := s.output.ReadString('\n')
		if !strings.Contains(answer, want) {
			return errors.Join(fmt.Errorf("%q gave %q, not %q", line, answer, want), err)
		}
		return nil
	})
}

func (s *session) expect(line, want string) {
	s.n.T().Helper()
	s.n.Must(s.ask(line, want).wait())
}

func (s *session) end() {
	s.n.Must(s.input.Close())
	_ = s.ending.wait() // Its answers have been checked.
}

func startLMDB(n *node.Node, lockFile, dataFile string) *session {
	return startSession(n, n.Child(lmdbUser.Name, n.Path(lockFile), n.Path(dataFile)))
}

// awaitRefusal waits until a node's mount has tried twice for a lock on the origin.
func awaitRefusal(n *node.Node) {
	before := n.Network(nil)["setlk"]
	n.Eventually("the other node waits for the lock", func() bool { return n.Network(nil)["setlk"] > before+2 })
}

func TestAnLMDBDatabaseHasOneMountAtATimeAcrossTakeovers(t *testing.T) {
	for lockFile, dataFile := range map[string]string{"lock.mdb": "data.mdb", "train-lock": "train"} {
		t.Run(lockFile, func(t *testing.T) {
			acrossTakeovers(t, func(n *node.Node, replace func()) {
				other := n.Mount().Neighbour().Mount("--ttl=1h")
				first := startLMDB(n, lockFile, dataFile)
				first.expect("", "1")
				other.Stat(other.Path(dataFile)) // Its size is now trusted there.
				waiter := startLMDB(other, lockFile, dataFile)
				waiting := waiter.ask("", "5")
				awaitRefusal(other)

				replace()
				second := startLMDB(n, lockFile, dataFile)
				second.expect("", "2")
				first.expect("", "3")
				first.end()
				awaitRefusal(other)
				second.expect("", "4")
				second.end()
				n.Must(waiting.wait())
			})
		})
	}
}

func TestAnLMDBUserThatWaitedDoesNotTrustTheLockFileOfAKilledMount(t *testing.T) {
	node.Run(t, func(n *node.Node) {
		first := startLMDB(n.Mount(), "lock.mdb", "data.mdb")
		first.expect("", "1")
		doomed := node.Processes()
		other := n.Neighbour().Mount()
		waiting := startLMDB(other, "lock.mdb", "data.mdb").ask("", "3")
		awaitRefusal(other)
		expect(n, strings.Contains(other.Log(), "another job or node has open"), "the log does not say why it waits")
		first.expect("", "2")
		n.KillAll(doomed)
		n.Must(waiting.wait())
	})
}

func startSQLite(n *node.Node) *session {
	n.Need("sqlite3")
	return startSession(n, n.Command("sqlite3", n.Path("study.db")))
}

const insertAndCount = "insert into trials values (1); select 'rows ' || count(*) from trials;"

func TestASQLiteWriteAheadLogHasOneMountAtATimeAcrossTakeovers(t *testing.T) {
	for _, ttl := range []string{"--ttl=0s", "--ttl=1h"} {
		t.Run(ttl, func(t *testing.T) {
			acrossTakeovers(t, func(n *node.Node, replace func()) {
				other := n.Mount(ttl).Neighbour().Mount(ttl)
				first := startSQLite(n)
				first.expect("pragma journal_mode=wal; create table trials(n);", "wal")
				first.expect(insertAndCount, "rows 1")
				replace()
				second := startSQLite(n)
				second.expect(insertAndCount, "rows 2")

				// SQLite tries again for ten seconds, and then gives an error.
				waiter := startSQLite(other)
				waiting := waiter.ask(insertAndCount, "rows 5")
				n.Eventually("the other node opens the index", func() bool { return other.MountStatus().OpenFiles >= 2 })
				first.expect(insertAndCount, "rows 3")
				first.end()
				second.expect(insertAndCount, "rows 4")
				second.end()
				n.Must(waiting.wait())
				waiter.end()

				startSQLite(n).expect(insertAndCount, "rows 6")
			})
		})
	}
}

func TestSQLiteOnTheBareOriginGetsAnErrorWhileAMountHasTheLog(t *testing.T) {
	node.Run(t, func(n *node.Node) {
		ours := startSQLite(n.Mount())
		ours.expect("pragma journal_mode=wal; create table trials(n);", "wal")
		ours.expect(insertAndCount, "rows 1")
		bare := n.Try("sqlite3", n.BackingPath("study.db"), insertAndCount)
		expect(n, strings.Contains(bare.Stderr, "lock"), "sqlite3 gave %+v", bare)
		ours.expect(insertAndCount, "rows 2")
	})
}
