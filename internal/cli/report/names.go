package report

import (
	"iter"

	"stagefs/internal/service/control"
)

// mountName tells a cache's mounts apart. Jobs in their own namespaces can have the same origin
// at the same point, and are then numbered from 0.
type mountName struct {
	point, origin control.Path
	number        int
}

func named(mounts []control.MountStatus) iter.Seq2[mountName, control.MountStatus] {
	return func(yield func(mountName, control.MountStatus) bool) {
		seen := map[mountName]int{}
		for _, m := range mounts {
			first := mountName{point: m.Point, origin: m.Origin}
			if !yield(mountName{m.Point, m.Origin, seen[first]}, m) {
				return
			}
			seen[first]++
		}
	}
}
