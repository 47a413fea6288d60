package cachedir

import (
	"os"
	"path/filepath"
	"slices"
	"sync"
	"testing"

	"golang.org/x/sys/unix"

	"stagefs/internal/origin"
	"stagefs/internal/service/control"
)

func newMount(t *testing.T) (dir string, directory *MountDir) {
	t.Helper()
	dir = directoryWith(t, 0o700)
	must(t, Prepare(dir))
	directory, err := NewMountDir(dir)
	must(t, err)
	return dir, directory
}

func TestASweepRemovesTheTemporaryFilesOfDeadMountsOnly(t *testing.T) {
	dir, directory := newMount(t)
	origin := directoryWith(t, 0o755, ".stagefs-1.tmp", ".stagefs-2.tmp", "model.pt")
	must(t, NoteSave(directory.File, "a/1", Note{Temporary: control.Path(origin + "/.stagefs-1.tmp")}))
	must(t, NoteSave(directory.File, "2", Note{Temporary: control.Path(origin + "/.stagefs-2.tmp")}))
	must(t, NoteSave(directory.File, "3", Note{Temporary: control.Path(origin + "/model.pt")}))
	ForgetSave(directory.File, "2")

	Sweep(dir)
	if !exists(origin + "/.stagefs-1.tmp") {
		t.Fatal("a live mount's temporary file was removed")
	}
	must(t, directory.File.Close())
	Sweep(dir)
	if exists(origin+"/.stagefs-1.tmp") || exists(directory.File.Name()) {
		t.Error("the dead mount's temporary file or directory is left")
	}
	if !exists(origin+"/.stagefs-2.tmp") || !exists(origin+"/model.pt") {
		t.Error("a file was removed that is no pending save")
	}
}

func TestASweepFollowsANoteOfFormat2(t *testing.T) {
	dir, directory := newMount(t)
	temporary := directoryWith(t, 0o755, ".stagefs-1.tmp") + "/.stagefs-1.tmp"
	must(t, os.WriteFile(directory.File.Name()+"/save-1", []byte(`{"sibling":"`+temporary+`"}`), 0o600))
	must(t, directory.File.Close())

	Sweep(dir)
	if exists(temporary) {
		t.Error("the killed job's temporary file is left")
	}
}

func TestATemporaryFileIsRemovedWithItsUsersRightsAndNoMore(t *testing.T) {
	dir, directory := newMount(t)
	if os.Chown(directoryWith(t, 0o700), 1, 1) != nil {
		t.Skip("acting as another user needs root")
	}
	roots := directoryWith(t, 0o755, ".stagefs-1.tmp")
	must(t, NoteSave(directory.File, "1", Note{Temporary: control.Path(roots + "/.stagefs-1.tmp"), As: &origin.Identity{UID: 1, GID: 1}}))
	must(t, directory.File.Close())
	Sweep(dir)
	if !exists(roots+"/.stagefs-1.tmp") || exists(directory.File.Name()) {
		t.Error("the note was followed as root, or was kept")
	}
}

func TestASweepRemovesUnreadableScratchAndFollowsNoLink(t *testing.T) {
	dir, directory := newMount(t)
	outside := directoryWith(t, 0o755, "keep")
	scratch, err := directory.MakeScratch(nil)
	must(t, err)
	must(t, os.MkdirAll(scratch+"/a/b/c", 0o700))
	must(t, os.Symlink(outside, scratch+"/a/b/link"))
	for _, name := range []string{"a/b", "a", "."} {
		must(t, os.Chmod(filepath.Join(scratch, name), 0))
	}
	must(t, directory.File.Close())
	Sweep(dir)
	if exists(directory.File.Name()) || !exists(outside+"/keep") {
		t.Errorf("scratch is left: %v; the link's target is left: %v", exists(directory.File.Name()), exists(outside+"/keep"))
	}
}

func TestASweepNeverTakesADirectoryThatIsBeingMade(t *testing.T) {
	dir, first := newMount(t)
	first.Remove()
	stop := make(chan struct{})
	var sweeper sync.WaitGroup
	defer sweeper.Wait()
	defer close(stop)
	sweeper.Go(func() {
		for {
			select {
			case <-stop:
				return
			default:
				Sweep(dir)
			}
		}
	})
	for range 500 {
		directory, err := NewMountDir(dir)
		must(t, err)
		_, err = directory.MakeScratch(nil)
		must(t, err)
		directory.Remove()
	}
}

func TestAStartDoesNotWaitForADeadJobsScratchAndTheLedgerSeesThatJobAsDead(t *testing.T) {
	dir := filepath.Join(t.TempDir(), "cache")
	must(t, Prepare(dir))
	dead, err := NewMountDir(dir)
	must(t, err)
	scratch, err := dead.MakeScratch(nil)
	must(t, err)
	must(t, NoteSave(dead.File, "1", Note{Temporary: control.Path(t.TempDir() + "/.stagefs-1.tmp")}))
	must(t, dead.File.Close())

	followed := false
	sweepMount(dead.File.Name(), nil, func([]string) {
		followed = true
		probe, err := os.Open(dead.File.Name())
		must(t, err)
		defer probe.Close()
		must(t, unix.Flock(int(probe.Fd()), unix.LOCK_SH|unix.LOCK_NB))
		if left, _ := probe.Readdirnames(0); !slices.Equal(left, []string{filepath.Base(scratch)}) {
			t.Errorf("the start may go on when %q is left", left)
		}
	})
	if _, err := os.Lstat(dead.File.Name()); !followed || err == nil {
		t.Error("the sweep did not finish")
	}
}
