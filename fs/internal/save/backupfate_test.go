package save

import (
	"testing"
	"time"
)

func TestABackupStaysOnlyIfItsSaveMayHaveBeenCutShort(t *testing.T) {
	closed := time.Unix(1000, 0)
	for story, c := range map[string]struct {
		judge  func(backupRecord, time.Time) fate
		after  time.Duration
		shrank bool
		want   fate
	}{
		"a signal made the program save":              {backupRecord.afterSignal, -11 * time.Second, true, fateUndecided},
		"a signal came during the save":               {backupRecord.afterSignal, -5 * time.Second, false, fateKeep},
		"a signal reached the program a moment early": {backupRecord.afterSignal, 100 * time.Millisecond, false, fateKeep},
		"a signal came well after the save":           {backupRecord.afterSignal, 3 * time.Second, true, fateRemove},
		"the job failed at once":                      {backupRecord.afterFailure, time.Second, false, fateKeep},
		"the job failed well after the save":          {backupRecord.afterFailure, 3 * time.Second, false, fateRemove},
		"the job was slow to fail after a short save": {backupRecord.afterFailure, 30 * time.Second, true, fateKeep},
		"the job failed long after a short save":      {backupRecord.afterFailure, 2 * time.Minute, true, fateRemove},
		"the job has run on for a while":              {backupRecord.whileRunning, 30 * time.Second, false, fateUndecided},
		"the job has run on for long":                 {backupRecord.whileRunning, 2 * time.Minute, true, fateRemove},
	} {
		backup := backupRecord{shrank: c.shrank, began: closed.Add(-10 * time.Second).UnixNano()}
		backup.published(&Save{}, closed)
		if got := c.judge(backup, closed.Add(c.after)); got != c.want {
			t.Errorf("when %s, the backup's fate is %d, not %d", story, got, c.want)
		}
	}
}
