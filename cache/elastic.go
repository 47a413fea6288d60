package cache

import (
	"time"

	"golang.org/x/sys/unix"

	"stagefs/cache/internal/ledger"
)

// No job takes blocks or inodes faster than this, for long enough to use up half the headroom.
const (
	fastestBytesPerSecond = 8 << 30
	fastestFilesPerSecond = 200_000
)

// Elastic is a soft scratch that has no size. The ledger keeps a headroom free on the disk, and is asked
// to evict as the job writes into it. Nobody has to know what the job's files take.
// Its own methods are not safe for concurrent use.
type Elastic struct {
	*Scratch
	asked DiskRoom // the look that followed the last call to the ledger, while the disk has been tight
}

// DiskRoom is one look at the cache's disk.
type DiskRoom struct {
	Free, Headroom           int64
	freeFiles, headroomFiles int64
}

// Tight reports whether a noticeable part of the headroom's blocks has been taken.
func (d DiskRoom) Tight() bool { return d.Free < d.Headroom-d.Headroom/8 }

func (d DiskRoom) tightOnFiles() bool { return d.freeFiles < d.headroomFiles-d.headroomFiles/8 }

// Lasts is how long the disk can be left alone before half of the headroom may be gone.
func (d DiskRoom) Lasts() time.Duration {
	seconds := float64(max(d.Free, d.Headroom)-d.Headroom/2) / fastestBytesPerSecond
	if d.headroomFiles > 0 {
		seconds = min(seconds, float64(max(d.freeFiles, d.headroomFiles)-d.headroomFiles/2)/fastestFilesPerSecond)
	}
	return max(leastLookPause, time.Duration(min(seconds, balanceEvery.Seconds())*float64(time.Second)))
}

// Elastic never fails. It does not wait for the ledger.
func (c *Cache) Elastic() *Elastic {
	s := &Scratch{cache: c, number: int(c.scratches.Add(1)), elastic: true}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.reportLocked()
	return &Elastic{Scratch: s}
}

// MakeWay looks at the disk, and has the ledger evict if the headroom has shrunk. It returns the room
// that there is then. When nothing is left to evict, it asks again only once more has been taken.
func (e *Elastic) MakeWay() DiskRoom {
	disk := e.look()
	if !disk.Tight() && !disk.tightOnFiles() {
		e.asked = DiskRoom{}
		return disk
	}
	if disk != e.asked {
		e.makeWay(0)
		disk = e.look()
		e.asked = disk
	}
	return disk
}

// look takes a disk that gives an error for one that needs no headroom.
func (e *Elastic) look() DiskRoom {
	var fs unix.Statfs_t
	if unix.Statfs(e.cache.dir, &fs) != nil {
		return DiskRoom{Free: fastestBytesPerSecond}
	}
	disk := DiskRoom{Free: int64(fs.Bavail) * fs.Frsize, freeFiles: int64(fs.Ffree)}
	disk.Headroom, disk.headroomFiles = ledger.Headroom(&fs)
	return disk
}
