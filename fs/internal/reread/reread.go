// Package reread tells a reader that is going through a file once from one that is reading it again.
// After an edit elsewhere the first must keep its version, and the second must get the new one.
//
// The kernel does not say where a program reads. But it asks for the attributes first, and if that
// drops its pages, the thread's next READ starts at the page that the program wants.
package reread

import "time"

const (
	// samePageFor is how long a reader may stay in one page and still count as going forward.
	samePageFor = time.Second
	// maxPlaces bounds what is remembered of readers that never come back.
	maxPlaces = 4096
)

// Detector follows the readers of one file. The zero value is ready, and is not safe for concurrent use.
type Detector struct {
	waiting bool   // a thread has got the attributes, and has not sent its READ yet
	thread  uint32 // that one
	visited map[place]time.Duration
}

type place struct {
	handle uint64
	offset int64
}

// AboutToRead notes that a thread has asked for the attributes before a read. Only the latest
// counts, since an answer that comes in the middle of a READ makes the kernel overlook a shorter size.
func (d *Detector) AboutToRead(thread uint32) {
	d.waiting = true
	d.thread = thread
}

// ReadsAgain reports whether a READ is a program's that starts over, or comes back to a page.
// Read-ahead and the faults of a mapping are neither.
func (d *Detector) ReadsAgain(thread uint32, handle uint64, offset int64, now time.Duration) bool {
	if !d.waiting || thread != d.thread {
		return false
	}
	d.waiting = false
	if offset == 0 {
		return true
	}
	at := place{handle, offset}
	if first, visited := d.visited[at]; visited {
		return now-first >= samePageFor
	}
	if d.visited == nil || len(d.visited) == maxPlaces {
		d.visited = map[place]time.Duration{}
	}
	d.visited[at] = now
	return false
}
