package load

import (
	"io/fs"
	"os"
	"path/filepath"

	"stagefs/test/node"
)

// A Damage is something that an outsider does to a file of the cache. It may find the file gone.
type Damage struct {
	Name  string
	Apply func(path string, size int64) error
}

// Overwritten changes every byte in place.
var Overwritten = Damage{"overwritten", func(path string, size int64) error {
	file, err := os.OpenFile(path, os.O_WRONLY, 0)
	if err != nil {
		return err
	}
	defer file.Close()
	_, err = file.Write(node.Random(int(size)))
	return err
}}

// Damages are the ways to spoil a file.
var Damages = []Damage{
	{"deleted", func(path string, _ int64) error { return os.Remove(path) }},
	{"emptied", func(path string, _ int64) error { return os.Truncate(path, 0) }},
	{"truncated", func(path string, size int64) error { return os.Truncate(path, size/2) }},
	Overwritten,
	{"replaced", func(path string, size int64) error {
		if err := os.WriteFile(path+".new", node.Random(int(size)), 0o644); err != nil {
			return err
		}
		return os.Rename(path+".new", path)
	}},
}

// Under damages each file at or under path, and returns how many that was.
func (d Damage) Under(path string) (count int) {
	_ = filepath.WalkDir(path, func(path string, _ fs.DirEntry, _ error) error {
		if info, err := os.Lstat(path); err == nil && info.Mode().IsRegular() && d.Apply(path, info.Size()) == nil {
			count++
		}
		return nil
	})
	return count
}
