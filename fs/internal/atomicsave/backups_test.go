package atomicsave

import (
	"testing"
	"time"
)

func TestABackupStaysOnlyIfItsSaveMayHaveBeenCutShort(t *testing.T) {
	closed := time.Unix(1000, 0)
	for story, c := range map[string]struct {
		judge  func(Backup, time.Time) Fate
		after  time.Duration
		shrank bool
		want   Fate
	}{
		"a signal made the program save":              {Backup.AfterSignal, -11 * time.Second, true, Undecided},
		"a signal came during the save":               {Backup.AfterSignal, -5 * time.Second, false, Keep},
		"a signal reached the program a moment early": {Backup.AfterSignal, 100 * time.Millisecond, false, Keep},
		"a signal came well after the save":           {Backup.AfterSignal, 3 * time.Second, true, Remove},
		"the job failed at once":                      {Backup.AfterFailure, time.Second, false, Keep},
		"the job failed well after the save":          {Backup.AfterFailure, 3 * time.Second, false, Remove},
		"the job was slow to fail after a short save": {Backup.AfterFailure, 30 * time.Second, true, Keep},
		"the job failed long after a short save":      {Backup.AfterFailure, 2 * time.Minute, true, Remove},
		"the job has run on for a while":              {Backup.WhileRunning, 30 * time.Second, false, Undecided},
		"the job has run on for long":                 {Backup.WhileRunning, 2 * time.Minute, true, Remove},
	} {
		backup := Backup{Shrank: c.shrank, began: closed.Add(-10 * time.Second).UnixNano()}
		backup.Published(&Save{}, closed)
		if got := c.judge(backup, closed.Add(c.after)); got != c.want {
			t.Errorf("when %s, the backup's fate is %d, not %d", story, got, c.want)
		}
	}
}
