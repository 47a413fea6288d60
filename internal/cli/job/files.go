package job

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"stagefs/internal/cli/config"
	"stagefs/internal/cli/job/layout"
	"stagefs/internal/cli/job/supervisor"
	"stagefs/internal/service/control"
)

// An origin that is a single file is served by a mount of its directory, which lies out of the way
// in the job's root directory. Only the file is bound or linked from there, so its neighbours stay
// as they are, and the cache knows it by the same path as in any other mount.

// target is what an origin's path leads to.
type target struct {
	path   string
	isFile bool
}

// resolveOrigin follows the links in the path of a directory, or of a regular file if that is allowed.
func resolveOrigin(path string, allowFile bool) (found target, err error) {
	found.path, err = filepath.EvalSymlinks(path + "/.")
	if allowFile && errors.Is(err, unix.ENOTDIR) && isRegular(path) {
		found.isFile = true
		found.path, err = filepath.EvalSymlinks(path)
	}
	return found, err
}

func isRegular(path string) bool {
	info, err := os.Stat(path)
	return err == nil && info.Mode().IsRegular()
}

// addFiles comes after the directories, whose mounts would hide a bind.
func (p *plan) addFiles(s *stage) error {
	for i, file := range layout.Stack(p.files) {
		if s.isolation == supervisor.Shared && s.root != nil && s.cached.cover(s.root.Path+file.Path) {
			continue // As for a directory inside another origin, one mount serves both.
		}
		if p.borrow(s, file) {
			continue
		}
		err := p.addFile(s, file, fmt.Sprint("/.file-", i))
		if isMountRefusal(err) && s.isolation != supervisor.Shared && !s.cachesAny() && !p.hasTrees() {
			return err
		}
		s.noteUncached(file.Path, err)
	}
	return nil
}

func (p *plan) addFile(s *stage, file config.Origin, name string) error {
	directory := file
	directory.Path = filepath.Dir(file.Path)
	point, err := p.mountUnderRoot(s, name, func(point string) error {
		spec := p.Settings.Mount(directory, point)
		spec.Share = p.shareOfFile(file.Path)
		return s.mount(spec)
	})
	if err != nil {
		return err
	}
	inside := filepath.Base(file.Path)
	cached := filepath.Join(point, inside)
	seenAt := file.Path
	if s.isolation == supervisor.Shared {
		seenAt = cached
	}
	// From here on, the mount is known by what the job sees of it.
	shown, spec := &s.cached[len(s.cached)-1], &s.mounts[len(s.mounts)-1].spec
	shown.Origin, shown.Point, shown.Inside = file.Path, seenAt, inside
	spec.Origin, spec.Point = control.Path(file.Path), control.Path(seenAt)
	if s.isolation == supervisor.Shared {
		return nil
	}
	return s.supervisor.Bind(cached, file.Path)
}
