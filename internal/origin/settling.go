package origin

import "time"

// SettleWindow is how long after a change another could still get the same timestamps.
const SettleWindow = 2 * time.Second

// longRest is an age that no wrong clock explains, not even one that is set to another time zone's time.
const longRest = 15 * time.Hour

// IsWholeSecond reports whether a time may come from an origin that keeps no finer ones, such as Lustre.
// With finer times, a rewrite would have to come within one tick of the kernel's clock to go unnoticed.
func IsWholeSecond(ctime int64) bool { return ctime%int64(time.Second) == 0 }

// IsSurelySettled reports whether any rewrite would give a version another ctime, whatever the origin's
// clock says. Other versions are settled once that clock is a [SettleWindow] past their ctime.
func IsSurelySettled(ctime int64, now time.Time) bool {
	return !IsWholeSecond(ctime) || ctime < now.Add(-longRest).UnixNano()
}
