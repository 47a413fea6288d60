package reread

import (
	"testing"
	"time"
)

const thread, handle, page = 7, 1, 4096

func read(d *Detector, handle uint64, offset int64, now time.Duration) bool {
	d.AboutToRead(thread)
	return d.ReadsAgain(thread, handle, offset, now)
}

func TestReadersThatGoForwardAreNotReadingAgainHoweverSlowly(t *testing.T) {
	var d Detector
	for _, handle := range []uint64{1, 2} {
		for step := range int64(10) {
			now := time.Duration(handle)*time.Hour + time.Duration(step)*time.Minute
			if read(&d, handle, (1+step)*page, now) || read(&d, handle, (1+step)*page, now+time.Millisecond) {
				t.Fatalf("handle %d reads again at step %d", handle, step)
			}
		}
	}
}

func TestAReadAtTheStartOrALaterOneOfTheSamePageIsReadingAgain(t *testing.T) {
	var d Detector
	if !read(&d, handle, 0, 0) {
		t.Error("a read at the start goes unnoticed")
	}
	if read(&d, handle, 3*page, 0) || !read(&d, handle, 3*page, samePageFor) {
		t.Error("a reader that polls one page is not told from its first read")
	}
}

func TestOnlyTheFirstReadOfTheLatestThreadCounts(t *testing.T) {
	var d Detector
	if d.ReadsAgain(thread, handle, 0, 0) {
		t.Error("a mapping's fault counts")
	}
	read(&d, handle, page, 0)
	if d.ReadsAgain(thread, handle, 0, 0) {
		t.Error("a second READ counts")
	}
	d.AboutToRead(thread)
	d.AboutToRead(thread + 1)
	if d.ReadsAgain(thread, handle, 0, 0) {
		t.Error("a READ counts although another thread's answer may overtake it")
	}
}
