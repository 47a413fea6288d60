//go:build !race

// This test is large and has one goroutine, so the race detector would only make it slow.

package server

import (
	"strings"
	"testing"

	"stagefs/internal/service/control"
)

func TestThePathsOfAllPrefetchesShareOneBound(t *testing.T) {
	m := &mount{host: newHost(control.CacheSpec{}, "")}
	list := control.PathList(strings.Repeat(strings.Repeat("x", 1000)+"\x00", 60))
	fill := func() *prefetch {
		p := &prefetch{mount: m}
		for range maxPathBytes * 6 / 10 / len(list) {
			p.addPaths(list)
		}
		return p
	}
	first, second := fill(), fill()
	if _, err := second.run(t.Context(), control.PrefetchRequest{}); first.refusal != nil || err == nil || len(second.paths) > 0 {
		t.Fatalf("the first gave %v, and the second %v", first.refusal, err)
	}
	first.dropPaths()
	if third := fill(); third.refusal != nil {
		t.Errorf("after a caller has hung up: %v", third.refusal)
	}
}
