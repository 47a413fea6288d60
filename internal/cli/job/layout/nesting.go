package layout

import (
	"fmt"
	"slices"
	"strings"

	"stagefs/internal/cli/config"
	"stagefs/internal/service/mounts"
)

// Stack returns the mounts that the origins need, outer ones first. An origin inside another
// needs its own only if it differs in being read-only or static. Of two mentions of one path,
// the later counts.
func Stack(origins []config.Origin) []config.Origin {
	origins = slices.Clone(origins)
	slices.Reverse(origins)
	slices.SortStableFunc(origins, func(a, b config.Origin) int { return strings.Compare(a.Path, b.Path) })
	origins = slices.CompactFunc(origins, func(a, b config.Origin) bool { return a.Path == b.Path })
	var stack []config.Origin
	for _, origin := range origins {
		at := innermost(stack, origin.Path)
		if at < 0 || !sameMode(stack[at], origin) {
			stack = append(stack, origin)
		}
	}
	return stack
}

func sameMode(a, b config.Origin) bool { return a.ReadOnly == b.ReadOnly && a.Static == b.Static }

// Flatten is Stack for a root directory, where no mount is made inside another: the way there
// would lead through names that the origin's users control. The outer one is writable if any
// is, and static only if all are.
func Flatten(origins []config.Origin) (flat []config.Origin, warnings []string) {
	for _, origin := range Stack(origins) {
		at := innermost(flat, origin.Path)
		if at < 0 {
			flat = append(flat, origin)
			continue
		}
		outer := &flat[at]
		outer.ReadOnly = outer.ReadOnly && origin.ReadOnly
		outer.Static = false // Stack has left out those that are static like their outer one.
		result := "both are writable"
		if outer.ReadOnly {
			result = "neither is static"
		}
		warnings = append(warnings, fmt.Sprintf("%q is inside %q and shares its mount, so %s", origin.Path, outer.Path, result))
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
