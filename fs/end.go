package fs

import (
	"time"

	"golang.org/x/sys/unix"

	"stagefs/internal/await"
)

// Unmounted is closed once the kernel has let go of the mount.
func (m *Mount) Unmounted() <-chan struct{} { return m.device.Gone() }

// Pause stops serving, for another daemon to take over. Requests that are still unanswered
// after a short wait, such as waits for a lock, are left for it.
func (m *Mount) Pause() {
	m.device.Stop(time.Second)
	m.locked(m.recordCounts)
}

// End stops serving for good. If the kernel has let go, it publishes the saves whose RELEASE
// was lost on the way; any other pending save is discarded.
func (m *Mount) End() {
	m.device.Stop(0)
	m.Settle(endPatience)
	m.endSaves()
	m.config.Group.leave(m)
	m.release()
}

// endPatience is how long the end of a mount waits for the origin.
const endPatience = 10 * time.Second

func (m *Mount) release() {
	m.stop()
	m.origin.Close()
	if m.device != nil { // Those who were waiting for the origin get their answer.
		m.device.Stop(time.Second)
	}
	m.locked(func() {
		for _, h := range m.handles {
			m.closeHandle(h)
		}
		for n := range m.unopened {
			m.closeFile(n)
		}
		for id := range m.streams {
			m.closeStream(id)
		}
		if m.journal != nil {
			m.journal.Close()
		}
	})
	for _, fd := range m.config.Held {
		_ = unix.Close(fd)
	}
	if m.device != nil {
		m.device.Close()
	}
	m.user.Close()
	if m.config.Scratch != nil {
		m.config.Scratch.Close()
	}
}

// Settle waits, that long at most, for the files that have been closed to be done with, unless
// the origin is away. The kernel reports a last close only after it has returned.
func (m *Mount) Settle(limit time.Duration) {
	time.Sleep(releaseDelay)
	await.Until(limit, func() bool { return !m.isReleasing() || m.origin.Down() != nil })
}

// releaseDelay is time for a RELEASE that the kernel has queued to arrive.
const releaseDelay = 2 * time.Millisecond

func (m *Mount) isReleasing() bool { return m.releasing.Load() > 0 }
