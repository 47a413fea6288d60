package stageout

import (
	"slices"

	"golang.org/x/sys/unix"

	"stagefs/internal/origin"
)

// finishDirectories gives our directories the job's modes and times, and makes their names durable before
// the local files go. It works from the deepest up, because a mode may shut us out.
func (d *delivering) finishDirectories(r remote, shot *snapshot) error {
	dirs := d.record.takeUnsynced()
	for _, level := range slices.Backward(byDepth(dirs)) {
		err := inParallel(level, func(dir string) error { return d.finishDirectory(r, dir, shot.entries[dir]) })
		if err != nil {
			for _, dir := range dirs {
				d.record.markUnsynced(dir)
			}
			return err
		}
	}
	return nil
}

func (d *delivering) finishDirectory(r remote, dir string, local version) error {
	known, _ := d.record.get(dir)
	if !local.isDir() || !known.isOf(local) {
		return nil
	}
	opened, err := r.open(d.record.target(dir), unix.O_RDONLY|unix.O_DIRECTORY)
	if err != nil {
		return ignoreRefusal(ignoreMissing(err)) // A drop box takes files, and cannot be read.
	}
	defer opened.File.Close()
	target := origin.Target{File: opened.File}
	if known.ours {
		_ = r.setTime(target, local.mtime, &opened.Attr)
	}
	if withheld := unix.S_IRWXU &^ local.mode; withheld != 0 {
		_ = r.setAttr(target, origin.Change{Mode: new(uint32(opened.Attr.Mode) & 0o7777 &^ withheld)}, &opened.Attr)
	}
	if err := ignoreRefusal(opened.File.Sync(r.Caller, false)); err != nil {
		return err
	}
	return r.goOn()
}
