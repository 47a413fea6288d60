package writes

import (
	"bufio"
	"fmt"
	"os"
	"os/exec"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"stagefs/test/node"
)

func flock(file *os.File, how int) error { return unix.Flock(int(file.Fd()), how) }

func fcntl(file *os.File, command int, kind int16, start, length int64) error {
	return unix.FcntlFlock(file.Fd(), command, &unix.Flock_t{Type: kind, Start: start, Len: length})
}

// lockAndHold waits for an exclusive lock of kind args[0] on args[1], says so, and keeps it until it is killed.
func lockAndHold(args []string) error {
	file, err := os.OpenFile(args[1], os.O_RDWR|os.O_CREATE, 0o644)
	if err != nil {
		return err
	}
	defer file.Close()
	fmt.Println("waiting")
	if args[0] == "flock" {
		err = flock(file, unix.LOCK_EX)
	} else {
		err = fcntl(file, unix.F_SETLKW, unix.F_WRLCK, 0, 0)
	}
	if err == nil {
		fmt.Println("locked")
		time.Sleep(time.Hour)
	}
	return err
}

// locker is a running lockAndHold.
type locker struct {
	*exec.Cmd
	says *bufio.Scanner
}

func startLocker(n *node.Node, kind, path string) locker {
	command := n.Child("lock", kind, path)
	command.Stderr = os.Stderr
	output, err := command.StdoutPipe()
	n.Must(err)
	n.Must(command.Start())
	l := locker{command, bufio.NewScanner(output)}
	l.expect(n, "waiting")
	return l
}

func (l locker) expect(n *node.Node, word string) {
	n.T().Helper()
	if l.says.Scan(); l.says.Text() != word {
		n.T().Fatalf("the locker said %q, not %q", l.says.Text(), word)
	}
}

func (l locker) kill(n *node.Node) {
	n.Must(l.Process.Kill())
	_ = l.Wait() // It was killed.
}

// eachRival runs a test against a rival on the same mount, on another mount, on another node and on the bare origin.
func eachRival(t *testing.T, body func(t *testing.T, n *node.Node, here, there string)) {
	node.RunRoomyAndFull(t, func(t *testing.T, n *node.Node) {
		n.Mount()
		for name, directory := range map[string]string{
			"same mount": n.Mnt, "second mount": n.At("second").Mount().Mnt, "other node": n.Neighbour().Mount().Mnt, "origin": n.Origin,
		} {
			t.Run(name, func(t *testing.T) {
				n.Must(os.WriteFile(n.Path(name), nil, 0o644))
				body(t, n.With(t), n.Path(name), directory+"/"+name)
			})
		}
	})
}

func TestFlocksExcludeEveryRival(t *testing.T) {
	eachRival(t, func(_ *testing.T, n *node.Node, here, there string) {
		mine, theirs := n.Open(here, os.O_RDONLY), n.Open(there, os.O_RDWR)
		n.Must(flock(mine, unix.LOCK_SH))
		n.Must(flock(theirs, unix.LOCK_SH|unix.LOCK_NB))
		n.Must(flock(theirs, unix.LOCK_UN))
		n.Fails("an exclusive lock beside a shared one", flock(theirs, unix.LOCK_EX|unix.LOCK_NB), unix.EAGAIN)
		n.Must(flock(mine, unix.LOCK_EX))
		duplicate, err := unix.Dup(int(mine.Fd()))
		n.Must(err)
		n.Must(mine.Close())
		n.Fails("a lock while a duplicate is open", flock(theirs, unix.LOCK_SH|unix.LOCK_NB), unix.EAGAIN)
		n.Must(unix.Close(duplicate))
		n.Eventually("the last close drops the lock", func() bool { return flock(theirs, unix.LOCK_EX|unix.LOCK_NB) == nil })
	})
}

func TestRecordLocksExcludeEveryRivalByRange(t *testing.T) {
	eachRival(t, func(t *testing.T, n *node.Node, here, there string) {
		mine, theirs := n.Open(here, os.O_RDWR), n.Open(there, os.O_RDWR)
		n.Must(fcntl(mine, unix.F_OFD_SETLK, unix.F_WRLCK, 10, 20))
		n.Must(fcntl(theirs, unix.F_OFD_SETLK, unix.F_WRLCK, 30, 0))
		n.Fails("an overlapping lock", fcntl(theirs, unix.F_OFD_SETLK, unix.F_RDLCK, 0, 11), unix.EAGAIN)
		n.Fails("a lock far out", fcntl(mine, unix.F_OFD_SETLK, unix.F_RDLCK, 1<<40, 1), unix.EAGAIN)
		found := unix.Flock_t{Type: unix.F_WRLCK}
		n.Must(unix.FcntlFlock(mine.Fd(), unix.F_OFD_GETLK, &found))
		if found.Type != unix.F_WRLCK || found.Start != 30 || found.Len != 0 {
			t.Errorf("F_OFD_GETLK found %+v", found)
		}
		n.Must(fcntl(mine, unix.F_OFD_SETLK, unix.F_UNLCK, 15, 5))
		n.Must(fcntl(theirs, unix.F_OFD_SETLK, unix.F_WRLCK, 15, 5))
		n.Must(mine.Close())
		n.Eventually("the close drops the lock", func() bool { return fcntl(theirs, unix.F_OFD_SETLK, unix.F_WRLCK, 0, 0) == nil })
	})
}

func TestAProcesssRecordLocksSpanItsDescriptorsAndGoWithAnyClose(t *testing.T) {
	node.RunRoomyAndFull(t, func(_ *testing.T, n *node.Node) {
		n.PutBytes("db", []byte("data"))
		n.Mount()
		reader, writer := n.Open(n.Path("db"), os.O_RDONLY), n.Open(n.Path("db"), os.O_RDWR)
		rival := n.Open(n.BackingPath("db"), os.O_RDWR)
		n.Must(fcntl(reader, unix.F_SETLK, unix.F_RDLCK, 0, 0))
		n.Must(fcntl(writer, unix.F_SETLK, unix.F_WRLCK, 0, 0))
		n.Exec("cat", n.Path("db"))
		n.Fails("a lock after another process's close", fcntl(rival, unix.F_OFD_SETLK, unix.F_RDLCK, 0, 0), unix.EAGAIN)
		n.Must(n.Open(n.Path("db"), os.O_RDONLY).Close())
		n.Must(fcntl(rival, unix.F_OFD_SETLK, unix.F_WRLCK, 0, 0))
	})
}

func TestALockOutlivesTheReleaseOfAnEarlierDescriptor(t *testing.T) {
	node.RunRoomyAndFull(t, func(_ *testing.T, n *node.Node) {
		n.Must(os.WriteFile(n.BackingPath("db"), []byte("data"), 0o644))
		reader := n.Open(n.Mount().Path("db"), os.O_RDONLY)
		n.Must(fcntl(reader, unix.F_SETLK, unix.F_RDLCK, 0, 0))
		mapping := n.Map(reader, unix.PROT_READ) // It keeps the file open past the close.
		n.Must(reader.Close())
		n.Must(fcntl(n.Open(n.Path("db"), os.O_RDWR), unix.F_SETLK, unix.F_WRLCK, 0, 0))
		n.Must(unix.Munmap(mapping))
		n.Eventually("the reader is released", func() bool { return n.MountStatus().OpenFiles == 1 })
		n.Fails("a rival's lock", fcntl(n.Open(n.BackingPath("db"), os.O_RDWR), unix.F_OFD_SETLK, unix.F_RDLCK, 0, 0), unix.EAGAIN)
	})
}

func TestAWaiterGetsTheLockOfAKilledHolderAndAKilledWaiterGetsNothing(t *testing.T) {
	node.Run(t, func(n *node.Node) {
		n.Mount()
		for _, kind := range []string{"flock", "fcntl"} {
			holder := startLocker(n, kind, n.Path(kind))
			holder.expect(n, "locked")
			killed, waiter := startLocker(n, kind, n.Path(kind)), startLocker(n, kind, n.Path(kind))
			killed.kill(n)
			holder.kill(n)
			waiter.expect(n, "locked")
		}
	})
}

func TestASignalInterruptsAWaitForALock(t *testing.T) {
	node.Run(t, func(n *node.Node) {
		n.Must(flock(create(n.Mount(), "lock"), unix.LOCK_EX))
		if result := n.Try("flock", "--timeout=0.3", "--conflict-exit-code=75", n.Path("lock"), "true"); result.Code != 75 {
			t.Errorf("flock with a timer ended with %+v", result)
		}
	})
}

func TestManyWaitersDoNotStarveOtherCalls(t *testing.T) {
	node.Run(t, func(n *node.Node) {
		held := create(n.Mount(), "lock")
		n.Must(flock(held, unix.LOCK_EX))
		const waiters = 100
		n.Together(waiters+1, func(worker int) error {
			if worker == waiters {
				for range 50 {
					if err := os.WriteFile(n.Path("progress"), []byte("on"), 0o644); err != nil {
						return err
					}
				}
				return flock(held, unix.LOCK_UN)
			}
			file, err := os.Open(n.Path("lock"))
			if err != nil {
				return err
			}
			defer file.Close()
			for err = unix.EINTR; err == unix.EINTR; {
				err = flock(file, unix.LOCK_SH)
			}
			return err
		})
	})
}

func TestLocalLocksExcludeOnlyThisMount(t *testing.T) {
	node.Run(t, func(n *node.Node) {
		mine := create(n.Mount("--locks=local"), "lock")
		n.Must(flock(mine, unix.LOCK_EX))
		n.Must(fcntl(mine, unix.F_OFD_SETLK, unix.F_WRLCK, 0, 0))
		local, remote := n.Open(n.Path("lock"), os.O_RDWR), n.Open(n.BackingPath("lock"), os.O_RDWR)
		n.Fails("a second flock", flock(local, unix.LOCK_EX|unix.LOCK_NB), unix.EAGAIN)
		n.Fails("a second record lock", fcntl(local, unix.F_OFD_SETLK, unix.F_WRLCK, 0, 0), unix.EAGAIN)
		n.Must(flock(remote, unix.LOCK_EX|unix.LOCK_NB))
		n.Must(fcntl(remote, unix.F_OFD_SETLK, unix.F_WRLCK, 0, 0))
	})
}

func TestAReadOnlyMountLocksOnTheOrigin(t *testing.T) {
	eachTTLAndFullCache(t, func(_ *testing.T, n *node.Node, ttl string) {
		n.Put("data.h5", 100)
		n.Must(flock(n.Open(n.BackingPath("data.h5"), os.O_RDWR), unix.LOCK_EX))
		reader := n.Open(n.Mount("--read-only", ttl).Path("data.h5"), os.O_RDONLY)
		n.Fails("a lock beside the origin's", flock(reader, unix.LOCK_SH|unix.LOCK_NB), unix.EAGAIN)
	})
}

func TestADirectoryIsLockedOnThisMountOnly(t *testing.T) {
	node.Run(t, func(n *node.Node) {
		n.Must(flock(n.Open(n.Mount().Mnt, os.O_RDONLY), unix.LOCK_EX))
		n.Fails("a second lock", flock(n.Open(n.Mnt, os.O_RDONLY), unix.LOCK_EX|unix.LOCK_NB), unix.EAGAIN)
		n.Must(flock(n.Open(n.Backing, os.O_RDONLY), unix.LOCK_EX|unix.LOCK_NB))
	})
}
