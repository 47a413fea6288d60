package await

import (
	"testing"
	"time"
)

func TestACallThatHangsFailsLaterOnesUntilItReturns(t *testing.T) {
	var gate Gate
	hang, abandoned := make(chan struct{}), make(chan struct{})
	if gate.Do(time.Millisecond, func() { <-hang }, func() { close(abandoned) }) {
		t.Fatal("a call that hangs was in time")
	}
	cleanedUp := false
	if gate.Do(time.Millisecond, func() { t.Error("another call was started") }, func() { cleanedUp = true }) || !cleanedUp {
		t.Error("another call was in time, or was not cleaned up after")
	}
	if !gate.Do(time.Hour, func() {}, nil) {
		t.Error("a patient call was refused")
	}
	close(hang)
	<-abandoned
	if remaining := gate.Remaining(time.Millisecond); remaining != time.Millisecond {
		t.Errorf("%v remain after the call has returned", remaining)
	}
}
