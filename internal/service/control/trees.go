package control

import (
	"slices"
	"time"

	"stagefs/internal/treedir"
)

// TreeStatus describes a staged-in copy of a directory or an archive.
type TreeStatus struct {
	Source   Path      `json:"source"`
	At       Path      `json:"at"`       // the directory that it was made to stand for
	Bytes    int64     `json:"bytes"`    // on the disk
	Files    int64     `json:"files"`    // regular ones, once it is complete
	Complete bool      `json:"complete"` // false while it is being made
	InUse    bool      `json:"in_use"`
	LastUsed time.Time `json:"last_used"`
}

// ReadTrees lists a cache directory's trees, least recently used first. It needs no daemon, and a job
// that only uses trees starts none.
func ReadTrees(dir string) (trees []TreeStatus) {
	generations, _ := treedir.List(dir)
	for _, g := range generations {
		if note, err := g.ReadNote(); err == nil {
			trees = append(trees, TreeStatus{
				Source: Path(note.Source), At: Path(note.At), Bytes: note.Taken.Bytes, Files: note.Regular,
				Complete: g.Whole(), InUse: g.Held(), LastUsed: g.Used(),
			})
		}
	}
	slices.SortFunc(trees, func(a, b TreeStatus) int { return a.LastUsed.Compare(b.LastUsed) })
	return trees
}
