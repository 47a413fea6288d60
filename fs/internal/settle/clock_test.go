package settle

import (
	"testing"
	"time"

	"stagefs/internal/origin"
)

var noon = time.Date(2026, 1, 1, 12, 0, 0, 0, time.UTC)

func stamp(offset time.Duration) int64 { return noon.Add(offset).UnixNano() }

func TestAVersionSettlesWithTimeWhateverTheOriginsClockSays(t *testing.T) {
	for _, skew := range []time.Duration{-14 * time.Hour, -10 * time.Second, 0, time.Hour} {
		var c clock
		if left := c.settlesIn(stamp(skew), noon, noon); left != origin.SettleWindow {
			t.Errorf("with a skew of %v, a version that was just seen settles in %v", skew, left)
		}
		if left := c.settlesIn(stamp(skew), noon.Add(origin.SettleWindow), noon.Add(origin.SettleWindow)); left != 0 {
			t.Errorf("with a skew of %v, it needs another %v after the window", skew, left)
		}
	}
}

func TestALaterCtimeALongRestOrAFineTimeSettlesAVersionAtOnce(t *testing.T) {
	var c clock
	if left := c.settlesIn(stamp(-24*time.Hour), noon, noon); left != 0 {
		t.Errorf("a file of a day's age settles in %v", left)
	}
	if left := c.settlesIn(stamp(time.Nanosecond), noon, noon); left != 0 {
		t.Errorf("a file with a fine time settles in %v", left)
	}
	c.observe(stamp(-time.Minute), noon)
	if left := c.settlesIn(stamp(-time.Hour), noon, noon); left != 0 {
		t.Errorf("a file that is older than another settles in %v", left)
	}
}

func TestOneCtimeInTheFutureSettlesNoOtherFile(t *testing.T) {
	var c clock
	c.observe(stamp(time.Hour), noon)
	if left := c.settlesIn(stamp(-10*time.Second), noon, noon); left != origin.SettleWindow {
		t.Errorf("a file that may be new settles in %v", left)
	}
}
