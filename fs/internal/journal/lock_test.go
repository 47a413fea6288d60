package journal

import "testing"

// A handler's deferred calls take further steps while its panic unwinds.
func TestNothingIsCommittedAfterAStepThatPanics(t *testing.T) {
	var commits int
	lock := NewLock(func() { commits++ })
	lock.Do(func() {})
	func() {
		defer func() { _ = recover() }()
		defer lock.Do(func() {})
		lock.Do(func() { panic("half done") })
	}()
	if commits != 1 {
		t.Errorf("%d steps were committed, and only one came before the panic", commits)
	}
}
