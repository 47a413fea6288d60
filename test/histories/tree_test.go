package histories

import (
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

const (
	temporaryPrefix = ".stagefs-"
	partialSuffix   = ".partial"
	firstDirectory  = "/run"
)

// A tree maps the paths of a history's files to their blocks.
type tree map[string]string

func (t tree) String() string {
	var files []string
	for _, name := range slices.Sorted(maps.Keys(t)) {
		files = append(files, fmt.Sprintf("%s=%q", name, t[name]))
	}
	return "{" + strings.Join(files, " ") + "}"
}

func (t tree) plant(root string, blockSize int) error {
	if err := os.MkdirAll(root+firstDirectory, 0o755); err != nil {
		return err
	}
	for name, blocks := range t {
		if err := os.WriteFile(root+name, expandBlocks(blocks, blockSize), 0o644); err != nil {
			return err
		}
	}
	return nil
}

// A snapshot is what the origin holds, as a node without stagefs would find it.
type snapshot struct {
	files       tree
	temporaries int // the hidden files that saves write to
}

func (s snapshot) String() string {
	return fmt.Sprintf("%v and %d temporary files", s.files, s.temporaries)
}

func takeSnapshot(root string, blockSize int) (snapshot, error) {
	s := snapshot{files: tree{}}
	err := filepath.WalkDir(root, func(name string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		if strings.HasPrefix(entry.Name(), temporaryPrefix) {
			s.temporaries++
			return nil
		}
		data, err := os.ReadFile(name)
		s.files[strings.TrimPrefix(name, root)] = describeBlocks(data, blockSize)
		return err
	})
	if errors.Is(err, fs.ErrNotExist) { // A mount has moved a file since the listing.
		return takeSnapshot(root, blockSize)
	}
	return s, err
}
