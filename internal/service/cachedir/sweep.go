package cachedir

import (
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"stagefs/internal/origin"
	"stagefs/internal/sys/await"
	"stagefs/internal/sys/errand"
	"stagefs/internal/sys/logs"
	"stagefs/internal/sys/rmtree"
)

const (
	// sweepLimit allows for a scratch tree of millions of files.
	sweepLimit = 5 * time.Minute
	// notesPatience is how long a job's start waits for the saves of dead mounts to be cleared up on the
	// origin, and treesPatience how much longer for their scratch. A prolog has ten seconds in all.
	notesPatience = 2 * time.Second
	treesPatience = 50 * time.Millisecond
)

var idPattern = regexp.MustCompile(`^[A-Z2-7]{26,}$`)

// Sweep clears up after every mount of the cache whose keeper and server are both gone: its
// temporary files, its scratch and its directory. Notes stay while their origin is away, and
// outputs that were not staged out stay until [CleanOutputs].
// Root sweeps another user's cache with that user's rights. It returns a warning for each killed save
// whose bytes it has kept, which the cache's log has too.
func Sweep(dir string) (warnings []string) {
	s := beginSweep(dir)
	s.trees.Wait()
	return s.warnings()
}

// SweepDisk is the part of [Sweep] that frees the disk. It leaves the notes, for a process that has its
// user's groups and tickets.
func SweepDisk(dir string) {
	eachMountDir(dir, func(path string) { whileDead(path, func() { removeTrees(path) }) })
}

// eachMountDir visits the directories of live and dead mounts.
func eachMountDir(dir string, visit func(path string)) {
	entries, _ := os.ReadDir(filepath.Join(dir, mountsName))
	for _, entry := range entries {
		if idPattern.MatchString(entry.Name()) {
			visit(filepath.Join(dir, mountsName, entry.Name()))
		}
	}
}

// BeginSweep is [Sweep] for a job that is starting. What takes long goes on in the background until
// done is closed. If the process ends first, the next sweep goes on from there.
func BeginSweep(dir string) (warnings []string, done <-chan struct{}) {
	s := beginSweep(dir)
	swept := make(chan struct{})
	go func() {
		s.trees.Wait()
		close(swept)
	}()
	await.AtMost(notesPatience, s.notes.Wait)
	await.Closed(treesPatience, swept)
	return s.warnings(), swept
}

// sweep has a goroutine for each mount, which follows that mount's notes and then removes its trees.
type sweep struct {
	notes, trees sync.WaitGroup

	mu   sync.Mutex
	kept []string
}

func (s *sweep) warnings() (warnings []string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, partial := range s.kept {
		warnings = append(warnings, fmt.Sprintf("a job was killed during a save. What it wrote is in %q", partial))
	}
	return warnings
}

func beginSweep(dir string) *sweep {
	s := &sweep{}
	var stat unix.Stat_t
	if unix.Lstat(dir, &stat) != nil {
		return s
	}
	othersCanWrite := stat.Mode&0o022 != 0 // They could have planted notes.
	if stat.Mode&unix.S_IFMT != unix.S_IFDIR || othersCanWrite {
		return s
	}
	var owner *origin.Identity
	if int(stat.Uid) != os.Geteuid() {
		owner = &origin.Identity{UID: stat.Uid, GID: stat.Gid}
	}
	parent := filepath.Join(dir, mountsName)
	entries, _ := errand.Run(sweepLimit, owner, func() ([]os.DirEntry, error) { return os.ReadDir(parent) })
	for _, entry := range entries {
		if idPattern.MatchString(entry.Name()) {
			s.add(filepath.Join(parent, entry.Name()), owner)
		}
	}
	return s
}

func (s *sweep) add(path string, owner *origin.Identity) {
	s.notes.Add(1)
	notesDone := sync.OnceFunc(s.notes.Done)
	s.trees.Go(func() {
		defer notesDone()
		_ = errand.Do(sweepLimit, owner, func() error {
			sweepMount(path, owner, func(kept []string) {
				s.mu.Lock()
				defer s.mu.Unlock()
				s.kept = append(s.kept, kept...)
				notesDone()
			})
			return nil
		})
	})
}

// sweepMount clears up after a mount unless it is live. It calls followed between the notes and the trees.
func sweepMount(path string, owner *origin.Identity, followed func(kept []string)) {
	whileDead(path, func() {
		followed(followNotes(path, owner))
		removeTrees(path)
	})
}

// whileDead runs work with a mount's directory locked, unless the mount is live.
func whileDead(path string, work func()) {
	lock, err := lockDirectory(path)
	if err != nil {
		return
	}
	defer lock.Close()
	// Under an exclusive lock the ledger would take the mount for a live one, and keep its promises.
	// A shared one still keeps other sweeps out.
	if unix.Flock(int(lock.Fd()), unix.LOCK_SH|unix.LOCK_NB) == nil {
		work()
	}
}

func clearMount(path string) {
	followNotes(path, nil)
	removeTrees(path)
}

// followNotes returns the partial files that it has made of saves.
func followNotes(path string, owner *origin.Identity) (kept []string) {
	entries, _ := os.ReadDir(path)
	for _, entry := range entries {
		if !strings.HasPrefix(entry.Name(), notePrefix) {
			continue
		}
		partial, err := followNote(filepath.Join(path, entry.Name()), owner)
		if partial != "" {
			kept = append(kept, partial)
			logPartial(filepath.Dir(filepath.Dir(path)), partial)
		}
		if err != nil { // The origin is away. The other notes stay untried, since each could cost the same wait.
			break
		}
		_ = os.RemoveAll(filepath.Join(path, entry.Name()))
	}
	return kept
}

// removeTrees removes all but notes and kept outputs, and then the directory if it is empty. It goes
// by the order of names, so the ballast gives its room back before a large scratch is begun.
func removeTrees(path string) {
	mountDir, err := openDirectory(path)
	if err != nil {
		return
	}
	defer mountDir.Close()
	var stat unix.Stat_t
	if unix.Fstat(int(mountDir.Fd()), &stat) != nil {
		return
	}
	keepsOutputs := holdsOutputs(path)
	entries, _ := os.ReadDir(path)
	for _, entry := range entries {
		name := entry.Name()
		isKept := keepsOutputs && (name == scratchName || name == destinationName || name == stateName)
		if !isKept && !strings.HasPrefix(name, notePrefix) {
			rmtree.At(int(mountDir.Fd()), name, stat.Dev)
		}
	}
	if keepsOutputs {
		clearAroundOutputs(path, stat.Dev)
	}
	_ = unix.Rmdir(path)
}

func logPartial(dir, partial string) {
	if file, err := logs.OpenToAppend(LogPath(dir)); err == nil {
		slog.New(slog.NewTextHandler(file, nil)).Warn("a job was killed during a save, and what it wrote is kept", "partial", partial)
		_ = file.Close()
	}
}
