package gain

import (
	"fmt"
	"time"

	"stagefs/internal/service/control"
)

const (
	// requestCost is what FUSE adds to each request, outside the server.
	requestCost = 60 * time.Microsecond
	// localRate is at what rate cached bytes reach a program.
	localRate = 2 << 30

	// A difference is within the error of the estimate if it is less than leastGain, or than one
	// part in errorShare of the time on the bare origin.
	leastGain  = 200 * time.Millisecond
	errorShare = 5
)

// Balance sets what a job's files would have cost it on the bare origin against what they did.
type Balance struct {
	bare, spent time.Duration
	pass        time.Duration // the part of bare that is one pass over the staged trees
}

// AddMount counts a mount, in which some program was waiting for the origin for that long in all.
func (b *Balance) AddMount(u control.Usage, waited time.Duration, link Link) {
	b.bare += max(link.Time(u.Serial.Trips, u.Serial.Bytes), link.carry(u.Bytes))
	b.spent += min(u.Serial.Took, waited+servingTime(u.Serial)) + time.Duration(u.Serial.Requests)*requestCost
}

// servingTime is the most that answering takes without the origin.
func servingTime(w control.Work) time.Duration {
	return time.Duration(w.Requests)*requestCost + atRate(w.Bytes, localRate)
}

// AddTree counts a staged tree. Nothing sees what the job reads of it, so it counts as read once.
func (b *Balance) AddTree(files, bytes int64, link Link) {
	const tripsToRead = 3 // lookup, open and read
	pass := link.Time(files*tripsToRead, bytes)
	b.bare += pass
	b.pass += pass
}

// AddOutputs counts what was staged out.
func (b *Balance) AddOutputs(files, bytes int64, link Link) {
	const tripsToWrite = 4 // lookup, create, write and close
	b.bare += link.Time(files*tripsToWrite, bytes)
}

// AddOverhead counts time that run has taken before the command or after it.
func (b *Balance) AddOverhead(took time.Duration) { b.spent += took }

// Verdict is a line for the summary.
func (b *Balance) Verdict() string {
	saved, doubt := b.bare-b.spent, max(leastGain, b.bare/errorShare)
	verdict := "this job gained nothing"
	switch {
	case saved >= doubt:
		verdict = fmt.Sprintf("this job saved about %s", roughly(saved))
	case -saved >= 2*doubt:
		verdict = fmt.Sprintf("this job gained nothing, and lost about %s", roughly(-saved))
	}
	if b.pass >= leastGain {
		verdict += fmt.Sprintf(", if it read each staged file once. Every further pass saves about %s", roughly(b.pass))
	}
	return verdict
}

// roughly gives two digits at most.
func roughly(d time.Duration) string {
	if d < 10*time.Second {
		return fmt.Sprintf("%.1f s", d.Seconds())
	}
	unit := time.Second
	for d >= 100*unit {
		unit *= 10
	}
	return fmt.Sprintf("%.0f s", d.Round(unit).Seconds())
}
