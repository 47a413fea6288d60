package share

import (
	"sync"
	"time"
)

const (
	leastWindow = 1
	firstWindow = 4
	mostWindow  = 16
)

// window is how many chunks a member may read ahead. Busy peers take longer the more they are asked at
// once. With a fixed number, all of those questions would miss their deadline together, and the origin
// would be read just when the job is busiest. So the window follows the answers' times, as TCP's does.
type window struct {
	mu   sync.Mutex
	size int
}

func newWindow() *window { return &window{size: firstWindow} }

func (w *window) chunks() int {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.size
}

// adjust takes note of a question for a chunk that has just ended. One that went to no peer counts as
// quick, so a member that is left alone reads ahead as any mount does.
func (w *window) adjust(took time.Duration) {
	w.mu.Lock()
	defer w.mu.Unlock()
	switch {
	case took < quickAnswer:
		w.size = min(mostWindow, w.size+1)
	case took > slowAnswer:
		w.size = max(leastWindow, w.size/2)
	}
}
