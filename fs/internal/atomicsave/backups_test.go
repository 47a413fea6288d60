package atomicsave

import (
	"slices"
	"testing"

	"stagefs/fs/internal/journal"
)

func TestBackupsFollowBothDirectoriesOfAnExchange(t *testing.T) {
	all := NewBackups(journal.NewLog(func(err error) { t.Error(err) }))
	for _, target := range []string{"a/same.pt", "a/one.pt", "b/same.pt", "b/deep/other.pt", "ab/stays.pt"} {
		all.Add(Backup{Path: BackupPath(target, 1), Target: target})
	}
	all.Exchanged("a", "b")
	all.KeepAll()
	var targets []string
	for _, b := range all.Kept() {
		targets = append(targets, b.Target)
		if b.Path != BackupPath(b.Target, 1) {
			t.Errorf("the backup of %s is at %s", b.Target, b.Path)
		}
	}
	if want := []string{"a/same.pt", "a/deep/other.pt", "ab/stays.pt", "b/one.pt", "b/same.pt"}; !slices.Equal(targets, want) {
		t.Errorf("the backups are of %v, not %v", targets, want)
	}
}

func TestAFailedJobKeepsNoBackupThatIsBeingRemoved(t *testing.T) {
	all := NewBackups(journal.NewLog(func(err error) { t.Error(err) }))
	for _, path := range []string{"going", "removal failed", "untouched"} {
		all.Add(Backup{Path: path})
	}
	all.SetGoing("going", true)
	all.SetGoing("removal failed", true)
	all.SetGoing("removal failed", false)
	all.SetGoing("unknown", false)

	all.KeepAll()
	var kept []string
	for _, b := range all.Kept() {
		kept = append(kept, b.Path)
	}
	if want := []string{"removal failed", "untouched"}; !slices.Equal(kept, want) {
		t.Errorf("it keeps %q, want %q", kept, want)
	}
}
