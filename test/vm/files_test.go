//go:build vm

package vm

import (
	"fmt"
	"strings"
	"testing"
)

func TestAWarmReadCostsTheServerNoBytes(t *testing.T) {
	overNFS(t, func(g *guest) {
		g.dataset(0, 1, 4096, mib, mib+1, 9*mib)
		g.sh(owner, "stagefs mount $ORIGIN $MOUNT")
		g.checkDataset()
		before := g.servedBytes()
		g.checkDataset()
		// NFS gets another device number, which must not make its files look new.
		g.cleanUp()
		g.mountNFS()
		g.sh(owner, "stagefs mount $ORIGIN $MOUNT")
		g.checkDataset()
		if after := g.servedBytes(); after != before {
			g.Errorf("the server's count of bytes read went from %s to %s", before, after)
		}
	})
}

// The client trusts its own attributes for up to a minute, so this fails if stagefs only asks stat.
func TestAFileSavedElsewhereIsReadAtOnce(t *testing.T) {
	overNFS(t, func(g *guest) {
		g.sh(owner, "echo old > $TRUTH/result")
		g.dataset()
		g.sh(owner, "stagefs mount $ORIGIN $MOUNT")
		g.expect(owner, "cat $MOUNT/result; echo newer > $TRUTH/result; cat $MOUNT/result", "old\nnewer")
		g.expect(owner, "echo replaced > $TRUTH/new; mv $TRUTH/new $TRUTH/result; cat $MOUNT/result", "replaced")
	})
}

func TestAnOpenFileThatGrowsIsReadOnAtOnce(t *testing.T) {
	overNFS(t, func(g *guest) {
		g.sh(owner, "echo one > $ORIGIN/log; stagefs mount $ORIGIN $MOUNT")
		g.expect(owner, "exec 3< $MOUNT/log; dd <&3 2>/dev/null; echo two >> $ORIGIN/log; dd <&3 2>/dev/null", "one\ntwo")
	})
}

func TestOnlyAWholeSaveReplacesTheCheckpoint(t *testing.T) {
	overNFS(t, func(g *guest) {
		g.sh(owner, "echo old > $TRUTH/model.pt; chmod 640 $TRUTH/model.pt; stagefs mount $ORIGIN $MOUNT")
		if _, err := g.try(owner, "exec > $MOUNT/model.pt; echo half; kill -9 $$"); err == nil {
			g.Fatal("the writer was not killed")
		}
		g.expectNoLeftovers()
		g.expect(owner, "cat $TRUTH/model.pt $MOUNT/model.pt", "old\nold")
		g.expect(owner, "echo new | dd of=$MOUNT/model.pt 2>/dev/null; cat $TRUTH/model.pt; stat -c %a $TRUTH/model.pt", "new\n640")
		g.expectNoLeftovers()
	})
}

// leaveTwoMiB fills the rest of the server's disk until free is called.
func (g *guest) leaveTwoMiB() (free func()) {
	g.sh(root, "fallocate -l $(($(stat -fc %%a /export) * 4 - 2048))K /export/hog")
	return func() { g.sh(root, "rm /export/hog") }
}

func TestAFullServerKeepsTheOldCheckpoint(t *testing.T) {
	overNFS(t, func(g *guest) {
		g.sh(owner, "echo old > $TRUTH/model.pt; stagefs mount $ORIGIN $MOUNT")
		defer g.leaveTwoMiB()()
		output, err := g.try(owner, "dd if=/dev/zero of=$MOUNT/model.pt bs=1M count=8")
		if err == nil || !strings.Contains(output, "No space left") {
			g.Errorf("the save ended with %v: %s", err, output)
		}
		g.expectNoLeftovers()
		g.expect(owner, "cat $TRUTH/model.pt $MOUNT/model.pt", "old\nold")
	})
}

func TestLocksReachTheServer(t *testing.T) {
	overNFS(t, func(g *guest) {
		g.sh(owner, "stagefs mount $ORIGIN $MOUNT")
		job := g.startJob("-only=flock-a,flock-b,fcntl-a,fcntl-b")
		for range 10 {
			job.Progress()
		}
		job.Finish()
	})
}

// NFS renames a file that is still open to .nfsXXXX instead of removing it, and rmdir then fails.
func TestADirectoryCanBeRemovedRightAfterItsFilesWereClosed(t *testing.T) {
	overNFS(t, func(g *guest) {
		g.dataset(100, mib, 9*mib, 9*mib)
		g.sh(owner, "stagefs mount $ORIGIN $MOUNT")
		g.sh(owner, "cd $MOUNT; cat data/shard-0[012] > /dev/null; head -c 3000000 data/shard-03 > /dev/null; rm -r data")
		g.sh(owner, `cd $MOUNT; for i in $(seq 20); do
			mkdir d; echo x > d/log; echo y > d/model.pt; cat d/log d/model.pt; rm d/log d/model.pt; rmdir d
		done`)
		g.expect(owner, "ls -A $TRUTH", "")
	})
}

func TestUnderRootSquashEachUserReadsWhatTheServerAllows(t *testing.T) {
	overNFS(t, func(g *guest) {
		g.sh(owner, "cd $TRUTH; echo public > public; echo private > private; chmod 600 private")
		g.dataset()
		hook := func(verb string, uid int) {
			g.sh(root, "SLURM_JOB_ID=%d SLURM_JOB_UID=%[1]d SLURM_JOB_GID=%[1]d SLURM_JOB_USER=$(awk -F: '$3 == %[1]d { print $1 }' /etc/passwd) stagefs %s", uid, verb)
		}
		for _, uid := range []int{owner, other} {
			hook("prolog $ORIGIN", uid)
			defer hook("epilog", uid)
		}
		mine, theirs := fmt.Sprint("/run/stagefs/", owner, g.origin), fmt.Sprint("/run/stagefs/", other, g.origin)
		g.expect(root, "grep -c fuse.stagefs /proc/mounts", "2")
		g.expect(owner, "cd "+mine+"; cat public private; echo x > made; stat -c %u $TRUTH/made", "public\nprivate\n1000")
		g.expect(other, "cat "+theirs+"/public", "public")

		g.sh(root, "stagefs mount $ORIGIN $MOUNT")
		defer g.sh(root, "stagefs unmount $MOUNT")
		for _, attempt := range []struct {
			uid       uint32
			directory string
		}{{root, g.origin}, {root, g.mount}, {other, theirs}, {other, mine}} {
			output, _ := g.try(attempt.uid, "cat "+attempt.directory+"/private")
			if !strings.Contains(output, "Permission denied") {
				g.Errorf("user %d read %q from %s", attempt.uid, output, attempt.directory)
			}
		}
	})
}

func TestTwoJobsKeepEveryRowOfASQLiteWriteAheadLog(t *testing.T) {
	overNFS(t, func(g *guest) {
		g.sh(owner, `sqlite3 $TRUTH/db 'pragma journal_mode=wal; create table t(n)'; stagefs mount $ORIGIN $MOUNT`)
		g.sh(owner, `insert() { seq 10 | sed 's/.*/insert into t values(&);/' | "$@"; }
			insert stagefs run $ORIGIN -- sqlite3 -bail -cmd '.timeout 60000' $ORIGIN/db &
			insert sqlite3 -bail -cmd '.timeout 60000' $MOUNT/db
			wait $!`)
		g.expect(owner, `sqlite3 $MOUNT/db 'select count(*) from t'`, "20")
	})
}
