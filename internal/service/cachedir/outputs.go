package cachedir

import (
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"stagefs/internal/service/control"
)

const (
	// OutputsName is the directory in a scratch whose files are to be staged out. It is hidden, so
	// that `rm -r $TMPDIR/*` spares it.
	OutputsName = ".stagefs-out"

	scratchName = "scratch"
	// destinationName is a file that names where the outputs go. While it exists they may be the
	// only copy, and no sweep removes them.
	destinationName = "stage-out"
)

// KeptOutputs is what an ended job could not stage out.
type KeptOutputs struct {
	Path        control.Path `json:"path"`
	Destination control.Path `json:"destination"`
	Files       int64        `json:"files"`
	Bytes       int64        `json:"bytes"`
}

func outputsIn(mountDir string) string { return filepath.Join(mountDir, scratchName, OutputsName) }

// MakeOutputs makes the outputs' directory in the mount's scratch, and returns its path.
func (d *MountDir) MakeOutputs(destination string) (string, error) {
	err := os.WriteFile(filepath.Join(d.File.Name(), destinationName), []byte(destination), 0o600)
	if err != nil {
		return "", err
	}
	path := outputsIn(d.File.Name())
	return path, os.Mkdir(path, private)
}

// ReleaseOutputs lets the outputs go with the scratch, once all have reached their destination.
func (d *MountDir) ReleaseOutputs() { _ = os.Remove(filepath.Join(d.File.Name(), destinationName)) }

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
			removeTree(int(scratch.Fd()), name, device)
		}
	}
}

// FindKeptOutputs lists the outputs that ended jobs have left in a cache directory.
func FindKeptOutputs(dir string) (kept []KeptOutputs) {
	eachWithKeptOutputs(dir, func(mountDir string) { kept = append(kept, describeOutputs(mountDir)) })
	return kept
}

// RemoveKeptOutputs removes what FindKeptOutputs lists, and returns that.
func RemoveKeptOutputs(dir string) (removed []KeptOutputs) {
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
	entries, _ := os.ReadDir(filepath.Join(dir, mountsName))
	for _, entry := range entries {
		mountDir := filepath.Join(dir, mountsName, entry.Name())
		if !idPattern.MatchString(entry.Name()) || !holdsOutputs(mountDir) {
			continue
		}
		lock, err := lockDirectory(mountDir)
		if err == nil {
			visit(mountDir)
			_ = lock.Close()
		}
	}
}

func describeOutputs(mountDir string) KeptOutputs {
	destination, _ := os.ReadFile(filepath.Join(mountDir, destinationName))
	outputs := KeptOutputs{Path: control.Path(outputsIn(mountDir)), Destination: control.Path(destination)}
	_ = filepath.WalkDir(string(outputs.Path), func(_ string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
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
