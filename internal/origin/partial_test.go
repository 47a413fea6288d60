package origin

import (
	"log/slog"
	"testing"
)

// stick begins a call on a file, and takes it through its checks until it counts as stuck.
func stick(o *Origin, path string) *runningCall {
	slots := make(chan struct{}, 1)
	slots <- struct{}{}
	c := o.beginCall(fileKey{path: path}, slots)
	c.check()
	c.check()
	return c
}

func TestACallThatSticksAsTheOthersEndIsPartOfTheirOutage(t *testing.T) {
	o := &Origin{config: Config{Log: slog.New(slog.DiscardHandler)}, partial: partialOutage{stuck: map[fileKey]int{}}}
	stick(o, "first").end()
	stick(o, "second").end()
	if outages := o.Outages(); outages != 1 {
		t.Errorf("%d outages are counted", outages)
	}

	o.partial.failedAt = o.partial.failedAt.Add(-partialLasts)
	if cause := o.Trouble(); cause != nil {
		t.Errorf("the outage has not ended: %v", cause)
	}
	stick(o, "later").end()
	if outages := o.Outages(); outages != 2 {
		t.Errorf("%d outages are counted after a later one", outages)
	}
}
