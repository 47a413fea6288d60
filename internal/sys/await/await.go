// Package await waits for things that may never happen, as on a hung origin or disk.
package await

import "time"

// AtMost runs work on a goroutine of its own, and reports whether it ended within limit.
// If not, it goes on unattended.
func AtMost(limit time.Duration, work func()) bool {
	done := make(chan struct{})
	go func() { defer close(done); work() }()
	return Closed(limit, done)
}

// Closed waits until event is closed, and reports whether that happened within limit.
func Closed(limit time.Duration, event <-chan struct{}) bool {
	select {
	case <-event:
		return true
	case <-time.After(limit):
		return false
	}
}

// Happened reports whether event is closed, and does not wait.
func Happened(event <-chan struct{}) bool {
	select {
	case <-event:
		return true
	default:
		return false
	}
}

// Until polls holds until it is true, or limit has passed.
func Until(limit time.Duration, holds func() bool) {
	for end := time.Now().Add(limit); !holds() && time.Now().Before(end); {
		time.Sleep(time.Millisecond)
	}
}
