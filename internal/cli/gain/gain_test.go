package gain

import (
	"slices"
	"testing"
	"time"

	"stagefs/internal/service/control"
)

func TestTheVerdictClaimsOnlyWhatIsBeyondItsError(t *testing.T) {
	link := Link{RoundTrip: time.Millisecond, Rate: 100 << 20}
	for _, c := range []struct {
		usage  control.Usage
		waited time.Duration
		want   string
	}{
		{control.Usage{}, 0, "this job gained nothing"},
		{control.Usage{Serial: control.Work{Trips: 12_345}}, 0, "this job saved about 12 s"},
		{control.Usage{Serial: control.Work{Trips: 1_234_500}}, 0, "this job saved about 1200 s"},
		{control.Usage{Serial: control.Work{Trips: 10_000, Took: 9 * time.Second}}, 9 * time.Second, "this job gained nothing"},
		{control.Usage{Serial: control.Work{Trips: 1000, Took: 4 * time.Second}}, 4 * time.Second, "this job gained nothing, and lost about 3.0 s"},
		// Workers side by side still share one link.
		{control.Usage{Serial: control.Work{Bytes: 100 << 20}, Bytes: 800 << 20}, 0, "this job saved about 8.0 s"},
	} {
		var balance Balance
		balance.AddMount(c.usage, c.waited, link)
		if got := balance.Verdict(); got != c.want {
			t.Errorf("%+v: %q, want %q", c.usage, got, c.want)
		}
	}
}

func busy(count int64) control.Activity {
	return control.Activity{Count: count, Took: time.Duration(count) * time.Millisecond}
}

func TestTheTreesThatWerePickedAreNarrowAndHoldNothingThatIsWrittenOrFixed(t *testing.T) {
	survey := Survey{Origin: "/net", Broad: true, Fixed: []string{"/net/home/me"}, Dirs: []control.DirUsage{
		{Path: ".", Uses: busy(9050), Changes: busy(1000), Live: true},
		{Path: "home", Uses: busy(2000)},
		{Path: "home/me", Uses: busy(2000)},
		{Path: "home/me/code", Uses: busy(1000)},
		{Path: "home/me/env", Uses: busy(1000)},
		{Path: "rare", Uses: busy(50)},
		{Path: "work", Uses: busy(7000), Changes: busy(1000), Live: true},
		{Path: "work/data", Uses: busy(6000)},
		{Path: "work/data/set", Uses: busy(5900)},
		{Path: "work/runs", Uses: busy(1000), Changes: busy(1000), Live: true},
		{Path: "work/runs/7", Uses: busy(1000), Changes: busy(999), Live: true, Made: true},
	}}
	if got := survey.OnlyRead(); !slices.Equal(got, []string{"/net/home/me/code", "/net/home/me/env", "/net/work/data/set"}) {
		t.Errorf("only read: %q", got)
	}
	if dir, found := survey.OnlyWritten(); !found || dir != "/net/work/runs" {
		t.Errorf("only written: %q, %v", dir, found)
	}
	survey.Dirs[9].Unstageable = true
	if dir, found := survey.OnlyWritten(); found {
		t.Errorf("%q is to be staged out, although the job moves directories there", dir)
	}
	survey.Lasted = 10 * time.Hour
	if got := survey.OnlyRead(); got != nil {
		t.Errorf("%q are named for seconds in a job of hours", got)
	}
}
