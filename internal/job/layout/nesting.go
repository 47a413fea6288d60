package layout

import (
	"fmt"
	"slices"
	"strings"

	"stagefs/internal/config"
	"stagefs/internal/mounts"
)

// Stack returns the mounts that the origins need, outer ones first. An origin inside another
// needs its own only if one is read-only and the other is not. Of two mentions of one path,
// the later counts.
func Stack(origins []config.Origin) []config.Origin {
	origins = slices.Clone(origins)
	slices.Reverse(origins)
	slices.SortStableFunc(origins, func(a, b config.Origin) int { return strings.Compare(a.Path, b.Path) })
	origins = slices.CompactFunc(origins, func(a, b config.Origin) bool { return a.Path == b.Path })
	var stack []config.Origin
	for _, origin := range origins {
		if at := innermost(stack, origin.Path); at < 0 || stack[at].ReadOnly != origin.ReadOnly {
			stack = append(stack, origin)
		}
	}
	return stack
}

// Flatten is Stack for a root folder, where no mount is made inside another: the way there
// would lead through names that the origin's users control. The outer one is writable if any is.
func Flatten(origins []config.Origin) (flat []config.Origin, warnings []string) {
	for _, origin := range Stack(origins) {
		at := innermost(flat, origin.Path)
		if at < 0 {
			flat = append(flat, origin)
			continue
		}
		flat[at].ReadOnly = false
		warnings = append(warnings, fmt.Sprintf("%q is inside %q and shares its mount, so both are writable", origin.Path, flat[at].Path))
	}
	return flat, warnings
}

// innermost finds the last of the sorted origins that holds path, or -1.
func innermost(sorted []config.Origin, path string) int {
	for at, origin := range slices.Backward(sorted) {
		if mounts.Within(path, origin.Path) {
			return at
		}
	}
	return -1
}
