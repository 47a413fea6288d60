package counts

import (
	"path"
	"slices"
)

// linkTargets are the first few places outside every mount that symbolic links have led to.
// Several targets in one directory are listed as that directory.
type linkTargets []string

func (list *linkTargets) add(target string) {
	const kept, longestPath = 16, 1024
	dir := path.Dir(target)
	if len(target) > longestPath || slices.Contains(*list, target) || slices.Contains(*list, dir) {
		return
	}
	beside := slices.IndexFunc(*list, func(known string) bool { return path.Dir(known) == dir })
	switch {
	case beside >= 0 && dir != "/":
		(*list)[beside] = dir
	case len(*list) < kept:
		*list = append(*list, target)
	}
}
