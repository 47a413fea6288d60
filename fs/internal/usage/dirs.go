package usage

import (
	"maps"
	"path"
	"slices"
	"strings"

	"stagefs/internal/service/control"
)

const (
	// maxDirs bounds the memory. Past it, a directory's figures go to the nearest one above that is known.
	maxDirs = 50_000
	// A directory is reported if it has one part in this many of the uses or of the changes.
	leastShare = 20
	// maxReported keeps the report within one control message.
	maxReported = 200
)

// dirs has the figures of each directory by its path, without those of the directories in it.
// A directory that is known has all those above it known too.
type dirs map[string]*dir

type dir struct {
	control.DirUsage
	listed bool // by a program, so that the origin's client would have had the attributes of its entries
	moved  bool // it was renamed, so no path below it can be relied on
}

func (all dirs) at(name string) *dir {
	if known := all[name]; known != nil {
		return known
	}
	if name != "." {
		parent := all.at(path.Dir(name))
		if len(all) >= maxDirs {
			return parent
		}
	}
	name = strings.Clone(name)
	all[name] = &dir{DirUsage: control.DirUsage{Path: control.Path(name)}}
	return all[name]
}

// report adds each directory's figures to those above it, and lists the busy ones from the top down.
func (all dirs) report() (busy []control.DirUsage) {
	root := all.at(".")
	names := slices.DeleteFunc(slices.Sorted(maps.Keys(all)), func(name string) bool { return name == "." })
	for _, name := range slices.Backward(names) {
		all[path.Dir(name)].include(all[name])
	}
	busy = append(busy, root.DirUsage)
	for _, name := range names {
		d, parent := all[name], all[path.Dir(name)]
		d.moved = d.moved || parent.moved
		d.Made = d.Made || parent.Made
		if !d.moved && len(busy) < maxReported && (isLargePart(d.Uses, root.Uses) || isLargePart(d.Changes, root.Changes)) {
			busy = append(busy, d.DirUsage)
		}
	}
	return busy
}

func (d *dir) include(below *dir) {
	d.Uses.Add(below.Uses)
	d.Changes.Add(below.Changes)
	d.Opens += below.Opens
	d.Live = d.Live || below.Live
	d.Unstageable = d.Unstageable || below.Unstageable
}

func isLargePart(part, whole control.Activity) bool {
	return part.Count > 0 && part.Count*leastShare >= whole.Count
}
