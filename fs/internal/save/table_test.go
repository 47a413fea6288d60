package save_test

import (
	"errors"
	"io"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"stagefs/fs/internal/fstest"
	"stagefs/fs/internal/inode"
	"stagefs/fs/internal/openfile"
	"stagefs/fs/internal/request"
	"stagefs/fs/internal/save"
	"stagefs/internal/origin"
	"stagefs/internal/publish"
)

type bench struct {
	*fstest.Bench
	saves *save.Table
}

func start(b *fstest.Bench) bench {
	saves := save.New(save.Config{
		Lock: b.Lock, Waiter: b.Waiter, Records: b.Records, Nodes: b.Nodes, Paths: b.Paths, Invalidate: b.Invalidate,
		Retries: b.Retries, Neighbours: b.Neighbours, Files: b.Files, Origin: b.Origin, Counts: b.Counts, Log: b.Log,
		Keeper: b.Keeper, Locks: fstest.NoLocks{}, AwaitReleases: func(func() bool) {}, Policy: b.Policy,
		Patterns: []string{"*.pt"}, KeepPrevious: true,
	})
	b.Start(saves.Journalled()...)
	b.Lock.Do(saves.RestoreLocked)
	return bench{b, saves}
}

// saving is a bench on which "new" has been written to a save of model.pt, whose file has that text.
func saving(t *testing.T, old string) (bench, *openfile.Handle) {
	b := start(fstest.New(t, 0))
	b.Put("model.pt", old)
	n := b.Node("model.pt", true)
	r := b.Request(n)
	h := openfile.NewHandle(r, unix.O_WRONLY|unix.O_TRUNC)
	b.Lock.Do(func() { b.Files.AddLocked(h, n) })
	temp, begun, err := b.saves.BeginReplacing(r, b.At("model.pt"), h.Flags())
	b.Must(err)
	if begun == nil {
		t.Fatal("no save has begun")
	}
	b.Attach(r, h, temp, func() { b.saves.BeginLocked(h, begun) })
	b.Must(b.Write(h.ID(), "new"))
	b.Lock.Do(func() { b.saves.WroteLocked(n, 0, 3) })
	b.saves.NoteWriter(r.Caller, n)
	return b, h
}

func (b bench) release(h *openfile.Handle) {
	b.saves.Release(request.As(nil), h, func() { b.Close(h.ID()) })
	b.saves.AwaitCloses(time.Minute)
}

// want checks the text of every file on the origin.
func (b bench) want(files map[string]string) {
	b.Helper()
	entries, err := os.ReadDir(b.Dir)
	b.Must(err)
	got := map[string]string{}
	for _, entry := range entries {
		got[entry.Name()] = b.OnOrigin(entry.Name())
	}
	if !maps.Equal(got, files) {
		b.Errorf("the origin has %q, not %q", got, files)
	}
}

func TestASaveReplacesTheOldFileOnlyAtItsEndAndKeepsThatUntilTheJobSucceeds(t *testing.T) {
	b, h := saving(t, "old")
	if got := b.OnOrigin("model.pt"); got != "old" {
		t.Errorf("during the save the file is %q", got)
	}
	b.release(h)
	b.want(map[string]string{"model.pt": "new", ".model.pt.previous": "old"})
	b.saves.JobEnded(time.Now(), true)
	b.want(map[string]string{"model.pt": "new"})
	if left := b.Keeper.Count(); left > 0 {
		t.Errorf("the keeper is left with %d descriptors and notes", left)
	}
}

func TestASaveThatASignalMayHaveCutShortKeepsItsBackup(t *testing.T) {
	b, h := saving(t, "old")
	b.saves.JobSignalled(time.Now())
	b.release(h)
	b.saves.JobEnded(time.Now(), true)
	b.want(map[string]string{"model.pt": "new", ".model.pt.previous": "old"})
}

func TestAFailedWriteLeavesTheOldFileAndFailsTheClose(t *testing.T) {
	b, h := saving(t, "old")
	b.saves.WriteFailed(request.As(nil), h.Node(), syscall.EDQUOT)
	if err := b.saves.Flush(request.As(nil), h); !errors.Is(err, syscall.EDQUOT) {
		t.Errorf("the close got %v", err)
	}
	b.release(h)
	b.want(map[string]string{"model.pt": "old"})
}

func TestAFailedSaveThatWasSyncedStaysAsAPartialFile(t *testing.T) {
	b, h := saving(t, "old")
	b.Must(b.saves.Sync(request.As(nil), h, openfile.SyncAll))
	b.saves.MountEnded(false)
	b.release(h)
	b.want(map[string]string{"model.pt": "old", ".model.pt.partial": "new"})
}

func TestASyncPublishesASaveThatProtectsNothing(t *testing.T) {
	b, h := saving(t, "")
	b.Must(b.saves.Sync(request.As(nil), h, openfile.SyncAll))
	b.want(map[string]string{"model.pt": "new"})
}

func TestALockMovesASaveIntoTheFileThatOthersLock(t *testing.T) {
	b, h := saving(t, "old and long")
	others, err := os.Open(filepath.Join(b.Dir, "model.pt"))
	b.Must(err)
	defer others.Close()

	b.Must(b.saves.BeforeLock(request.As(nil), h.Node()))
	b.Must(b.Write(h.ID(), "N"))
	b.release(h)
	b.want(map[string]string{"model.pt": "New"})
	if seen, _ := io.ReadAll(others); string(seen) != "New" {
		t.Errorf("the file that others have open has %q", seen)
	}
}

// publishElsewhere does to model.pt's save what another mount does that shares its temporary file.
func (b bench) publishElsewhere() {
	b.Must(os.Rename(filepath.Join(b.Dir, publish.SaveName("model.pt")), filepath.Join(b.Dir, "model.pt")))
}

func TestALastTryToJoinASaveThatAnotherMountHasJustPublishedOpensTheFileByItsName(t *testing.T) {
	b, h := saving(t, "old")
	r := b.Request(h.Node())
	overtake := sync.OnceFunc(b.publishElsewhere)
	b.Must(b.saves.PrepareOpen(r, h.Flags(), true, func() error {
		overtake()
		var at inode.Dentry
		b.Lock.Do(func() { at = h.Node().OriginDentry() })
		_, err := b.Paths.Stat(r.Caller, at)
		return err
	}))
	b.release(h)
	b.want(map[string]string{"model.pt": "new"})
}

func TestAnOpenWhoseNodeIsWritingAReplacedFileIsRefusedBeforeItTruncates(t *testing.T) {
	b, h := saving(t, "old")
	b.Must(b.saves.PublishNow(request.As(nil), h.Node()))
	b.Put("theirs", "theirs")
	b.Must(os.Rename(filepath.Join(b.Dir, "theirs"), filepath.Join(b.Dir, "model.pt")))

	r := b.Request(h.Node())
	second := openfile.NewHandle(r, h.Flags())
	b.Lock.Do(func() { b.Files.AddLocked(second, h.Node()) })
	if _, _, err := b.saves.BeginReplacing(r, b.At("model.pt"), second.Flags()); !errors.Is(err, save.ErrNodeInUse) {
		t.Errorf("the open got %v", err)
	}
	b.Close(second.ID())
	b.release(h)
}

func TestASaveIsPublishedByTheNextServer(t *testing.T) {
	b, h := saving(t, "old")
	next := start(b.Successor())
	next.release(next.Files.HandleLocked(h.ID()))
	next.want(map[string]string{"model.pt": "new", ".model.pt.previous": "old"})
}

func TestAListingShowsNeitherTemporaryFilesNorBackups(t *testing.T) {
	b, _ := saving(t, "old")
	b.Put(".model.pt.previous", "older")
	b.Put(".notes.txt.previous", "a user's own")
	entries, err := b.Origin.List(origin.Caller{}, origin.At("."))
	b.Must(err)
	var names []string
	lister := inode.NewLister(0)
	lister.Add(entries...)
	b.saves.Show(request.As(nil), b.Nodes.Root(), lister)
	for entry := range lister.All() {
		names = append(names, entry.Name)
	}
	slices.Sort(names)
	if want := []string{".notes.txt.previous", "model.pt"}; !slices.Equal(names, want) {
		t.Errorf("the listing is %q, not %q", names, want)
	}
}

func TestAFileWithAHoleDoesNotGetACheckpointsName(t *testing.T) {
	b := start(fstest.New(t, 0))
	b.Put("temp", "half")
	n := b.Node("temp", false)
	b.saves.WriteFailed(request.As(nil), n, syscall.ENOSPC)
	if err := b.saves.CheckSource(request.As(nil), n, b.At("model.pt")); !errors.Is(err, syscall.ENOSPC) {
		t.Errorf("the rename to model.pt got %v", err)
	}
	b.Must(b.saves.CheckSource(request.As(nil), n, b.At("notes.txt")))
}
