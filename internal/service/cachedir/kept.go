package cachedir

import (
	"context"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"golang.org/x/sys/unix"

	"stagefs/internal/service/control"
	"stagefs/internal/sys/await"
	"stagefs/internal/sys/rmtree"
)

// KeptOutputs is what an ended job could not stage out.
type KeptOutputs struct {
	Path        control.Path `json:"path"`
	Destination control.Path `json:"destination"`
	Files       int64        `json:"files"`
	Bytes       int64        `json:"bytes"`
}

// holdsOutputs errs on the side of keeping: what cannot be read may be an only copy.
func holdsOutputs(mountDir string) bool {
	_, err := os.Lstat(filepath.Join(mountDir, destinationName))
	if errors.Is(err, fs.ErrNotExist) {
		return false
	}
	outputs, err := openDirectory(outputsIn(mountDir))
	if err != nil {
		return !errors.Is(err, fs.ErrNotExist) && !errors.Is(err, unix.ENOTDIR) && !errors.Is(err, unix.ELOOP)
	}
	defer outputs.Close()
	_, err = outputs.Readdirnames(1)
	return !errors.Is(err, io.EOF)
}

// clearAroundOutputs removes the rest of a mount's scratch.
func clearAroundOutputs(mountDir string, device uint64) {
	scratch, err := openDirectory(filepath.Join(mountDir, scratchName))
	if err != nil {
		return
	}
	defer scratch.Close()
	names, _ := scratch.Readdirnames(0)
	for _, name := range names {
		if name != OutputsName {
			rmtree.At(int(scratch.Fd()), name, device)
		}
	}
}

// FindKeptOutputs lists the outputs that ended jobs have left in a cache directory.
func FindKeptOutputs(dir string) (kept []KeptOutputs) {
	eachWithKeptOutputs(dir, func(mountDir string) { kept = append(kept, describeOutputs(mountDir)) })
	return kept
}

// CleanOutputs returns what FindKeptOutputs does, or with force removes that and returns what it has removed.
func CleanOutputs(dir string, force bool) (removed []KeptOutputs) {
	if !force {
		return FindKeptOutputs(dir)
	}
	eachWithKeptOutputs(dir, func(mountDir string) {
		outputs := describeOutputs(mountDir)
		if os.Remove(filepath.Join(mountDir, destinationName)) == nil {
			removed = append(removed, outputs)
			clearMount(mountDir)
		}
	})
	return removed
}

// eachWithKeptOutputs holds each directory's lock during the visit. A live job's cannot be had.
func eachWithKeptOutputs(dir string, visit func(mountDir string)) {
	if info, err := os.Stat(dir); err != nil || ownerOf(info) != os.Geteuid() { // Root stays out of a user's cache.
		return
	}
	eachMountDir(dir, func(mountDir string) {
		if !holdsOutputs(mountDir) {
			return
		}
		lock, err := lockDirectory(mountDir)
		if err == nil {
			visit(mountDir)
			_ = lock.Close()
		}
	})
}

func describeOutputs(mountDir string) KeptOutputs {
	destination, _ := os.ReadFile(filepath.Join(mountDir, destinationName))
	outputs := KeptOutputs{Path: control.Path(outputsIn(mountDir)), Destination: control.Path(destination)}
	_ = filepath.WalkDir(string(outputs.Path), func(_ string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() || entry.Type()&fs.ModeDevice != 0 { // A device is an overlay's whiteout.
			return nil
		}
		outputs.Files++
		if info, err := entry.Info(); err == nil {
			outputs.Bytes += info.Size()
		}
		return nil
	})
	return outputs
}

// LeftOutputs is outputs that are waiting to be delivered, or a live job's.
type LeftOutputs struct {
	Destination string
	mountDir    string
}

// FindLeftOutputs takes no lock and walks no tree, since every job calls it at its start.
func FindLeftOutputs(dir string) (left []LeftOutputs) {
	eachMountDir(dir, func(mountDir string) {
		if !holdsOutputs(mountDir) || !isPrivate(dir) {
			return
		}
		destination, err := os.ReadFile(filepath.Join(mountDir, destinationName))
		if err == nil && !readOutputsState(mountDir).Abandoned {
			left = append(left, LeftOutputs{Destination: string(destination), mountDir: mountDir})
		}
	})
	return left
}

// isPrivate reports whether nobody else could have put outputs in a cache directory.
func isPrivate(dir string) bool {
	var stat unix.Stat_t
	return unix.Stat(dir, &stat) == nil && int(stat.Uid) == os.Geteuid() && stat.Mode&0o022 == 0
}

// Files is the directory that holds them.
func (l LeftOutputs) Files() string { return outputsIn(l.mountDir) }

// Take locks the outputs for their delivery. It returns nil if another process has them, or they have gone.
func (l LeftOutputs) Take(ctx context.Context) *Outputs {
	claim, err := os.Open(filepath.Join(l.mountDir, destinationName))
	if err != nil {
		return nil
	}
	var lock *os.File
	if unix.Flock(int(claim.Fd()), unix.LOCK_EX|unix.LOCK_NB) == nil {
		lock = l.lockMountDir(ctx)
	}
	if lock == nil {
		_ = claim.Close()
		return nil
	}
	o := newOutputs(lock, claim)
	o.taken = true
	return o
}

// lockMountDir waits for the server of a job that has just been killed. Release ac7d043 locks no
// claim and records no state, so there the lock may be a live job's.
func (l LeftOutputs) lockMountDir(ctx context.Context) (lock *os.File) {
	limit := serverEndLimit
	if !readOutputsState(l.mountDir).Recorded {
		limit = probeLimit
	}
	await.Until(limit, func() bool {
		lock, _ = lockDirectory(l.mountDir)
		return lock != nil || ctx.Err() != nil || !holdsOutputs(l.mountDir)
	})
	if lock != nil && !holdsOutputs(l.mountDir) {
		_ = lock.Close()
		return nil
	}
	return lock
}

// serverEndLimit is how long a mount may outlive its killed job.
const serverEndLimit = 10 * time.Second
