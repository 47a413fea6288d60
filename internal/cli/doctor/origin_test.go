package doctor

import (
	"strings"
	"testing"

	"stagefs/internal/service/mounts"
)

func TestLocksAreWarnedOfOnClientsThatKeepOldPages(t *testing.T) {
	for kind, want := range map[string]level{"fuse.glusterfs": warning, "fuse.ceph-fuse": warning, "nfs4": good} {
		got := tryLocks(t.TempDir(), mounts.Info{Type: kind})
		if got.Level != want || strings.Contains(got.Meaning, "old data") != (want == warning) {
			t.Errorf("on %s: %v", kind, got)
		}
	}
}
