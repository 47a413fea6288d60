//go:build origins

package origins

import (
	"fmt"
	"path/filepath"
	"strings"

	"stagefs/test/node"
)

func theNextOpenSeesAnotherClientsChange(s site) {
	const look = `ls; cat *`
	s.b.run(bare, `for name in edited grown removed replaced; do echo old $name >$name; done`)
	s.rest()
	job := s.a.start(writable, look+`; echo looked; read _; `+look).Await("looked\n")
	want := s.b.run(bare, `printf new 1<>edited; echo more >>grown; rm removed; echo new >added
		echo other >next; mv next replaced; `+look)
	s.a.await(look, want)
	if _, got, _ := strings.Cut(job.Finish(), "looked\n"); !strings.HasPrefix(got, want) {
		s.t.Errorf("the job saw\n%s\nand the bare client\n%s", got, want)
	}
}

// Archives and reproducible builds give every version of a file the same mtime. The file is replaced,
// because the bare client of GlusterFS can miss such an edit in place.
func aReplacementThatKeepsSizeAndMtimeShows(s site) {
	const look, backdate = `cat version`, `; touch -d @1500000000 *`
	s.b.run(bare, `echo 1.0.1 >version`+backdate)
	s.rest()
	ways := []way{writable, readOnly, static}
	for _, how := range ways {
		s.a.expect(how, look, "1.0.1\n")
	}
	s.b.run(bare, `echo 1.0.2 >next; mv next version`+backdate)
	s.a.await(look, "1.0.2\n")
	if !s.hasCtime { // The read-only modes trust what the client says of a file.
		ways = []way{writable}
	}
	for _, how := range ways {
		s.a.expect(how, look, "1.0.2\n")
	}
}

// The bare clients give the reader the old start and the new end. Some also report the old times for a while.
func anEditUnderAReaderLeavesNoMixForTheNextJob(s site) {
	const ends = `python3 -c '
import os, sys
fd = os.open("%s", os.O_RDONLY)
print(os.pread(fd, 3, 0).decode(), flush=True)
sys.stdin.readline()
print(os.pread(fd, 3, 15 << 20).decode())'`
	const mark = `for at in 0 15; do printf %s | dd of=%s bs=1M seek=$at conv=notrunc status=none; done`
	ways := map[string]way{"writable": writable, "ro": readOnly, "static": static}
	for name := range ways {
		s.b.run(bare, `head -c 16M /dev/urandom >`+name+`; `+fmt.Sprintf(mark, "old", name))
	}
	s.rest()
	// A job that has seen a later file reads nothing twice, which would find the edit in another way.
	s.b.run(bare, `touch later`)
	for name, how := range ways {
		read := fmt.Sprintf(ends, name)
		s.a.await(`ls later; `+read, "later\nold\nold\n")
		reader := s.a.start(how, `ls -l later; `+read).Await("old\n")
		s.b.run(bare, fmt.Sprintf(mark, "new", name))
		reader.Send("\n").Wait()
		if got := s.a.run(how, read); got != "new\nnew\n" {
			s.t.Errorf("with %v, the next job read %q, and the bare client %q", how, got, s.a.run(bare, read))
		}
	}
}

func aLockKeepsTheOtherClientOutIfTheBareClientsDoes(s site) {
	const try = `flock -n lock echo free || echo taken`
	s.a.run(bare, `touch lock`)
	s.b.await(try, "free\n")
	whileHeld := func(how way) string {
		holder := s.a.start(how, `flock lock sh -c 'echo held; read _'`).Await("held")
		answer := s.b.run(how, try)
		holder.Finish()
		s.b.await(try, "free\n")
		return answer
	}
	if want, got := whileHeld(bare), whileHeld(writable); got != want {
		s.t.Errorf("the other client found the lock %q, and on the bare clients %q", got, want)
	}
}

func aCounterUnderALockIsRightIfTheBareClientsIs(s site) {
	if !s.locksRefreshData {
		s.t.Skip("the bare client loses updates")
	}
	const raise = `python3 -c '
import fcntl, os, time
fd = os.open("counter", os.O_RDWR)
print("opened", flush=True)
input()
for _ in range(20):
    fcntl.lockf(fd, fcntl.LOCK_EX)
    os.pwrite(fd, b"%02d" % (int(os.pread(fd, 2, 0)) + 1), 0)
    os.fsync(fd)
    fcntl.lockf(fd, fcntl.LOCK_UN)
    time.sleep(0.02)'`
	count := func(how way) string {
		s.a.run(bare, `printf 00 >counter`)
		s.b.await(`cat counter`, "00")
		first, second := s.a.start(how, raise).Await("opened"), s.b.start(how, raise).Await("opened")
		first.Send("\n")
		second.Finish()
		first.Finish()
		s.rest()
		return s.a.run(bare, `cat counter`)
	}
	want, got := count(bare), count(writable)
	if got != want {
		s.t.Errorf("the counter reached %s of 40, and on the bare clients %s", got, want)
	}
}

// No later ctime shows that the last file of a download has come to rest.
func twoNodesShareTheNewestFile(s site) {
	const size = 32 * node.MiB
	want := s.b.run(bare, fmt.Sprintf(`head -c %d /dev/urandom >model; sha1sum model`, size))
	s.rest()
	s.a.await(`sha1sum model`, want)
	shared := way{filepath.Join("$ORIGIN", s.a.dir) + ":ro", "--share", "--share-interface=lo", "--share-dir", s.UserDir("meetings") + "/share"}
	var tasks []*node.Job
	for rank, m := range []machine{s.a, s.b} {
		tasks = append(tasks, m.start(shared, `echo started; read _; sha1sum model; read _; `+printStatus+`; echo counted; read _`,
			"STAGEFS_SHARE_ID=newest", "STAGEFS_SHARE_SIZE=2", fmt.Sprint("STAGEFS_SHARE_RANK=", rank)))
	}
	// Neither task may end while the other still needs its part.
	for _, phrase := range []string{"started", want, "counted"} {
		for _, task := range tasks {
			task.Await(phrase)
		}
		for _, task := range tasks {
			task.Send("\n")
		}
	}
	var total int64
	for _, task := range tasks {
		_, fetched := s.fetchedIn(task.Finish())
		total += fetched
	}
	// sshfs numbers inodes differently on each client, so its files are not shared.
	if s.hasCtime && total > size*3/2 {
		s.t.Errorf("the two nodes fetched %d bytes of a file of %d", total, size)
	}
}
