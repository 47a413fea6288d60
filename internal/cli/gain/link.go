package gain

import (
	"cmp"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"stagefs/internal/origin"
	"stagefs/internal/service/control"
	"stagefs/internal/service/mounts"
	"stagefs/internal/sys/errand"
)

const (
	// usualRate stands in for one that has never been measured. It is high, so that little is claimed.
	usualRate = 1 << 30
	// ownWindow is for clients that read ahead by themselves, and far, such as Lustre's.
	ownWindow = 16 << 20
	// probeLimit is how long a job waits for a round trip to be measured.
	probeLimit = 500 * time.Millisecond
)

// Link is the way to an origin's server.
type Link struct {
	RoundTrip time.Duration
	Rate      float64 // in bytes a second; zero if it is not known
	Window    int64   // how far its client reads ahead
}

// Time is how long a program takes for some calls, and to stream some bytes. The kernel has two
// windows in flight, or four if the program says that it streams, so it waits a round trip for about three.
func (l Link) Time(trips, bytes int64) time.Duration {
	windows := bytes / cmp.Or(l.Window, ownWindow)
	return time.Duration(trips+windows/3)*l.RoundTrip + l.carry(bytes)
}

func (l Link) carry(bytes int64) time.Duration { return atRate(bytes, cmp.Or(l.Rate, usualRate)) }

func atRate(bytes int64, rate float64) time.Duration {
	return time.Duration(float64(bytes) / rate * float64(time.Second))
}

// Window is how far the kernel reads ahead on a mount, or zero if it leaves that to the client.
func Window(m mounts.Info) int64 {
	text, _ := os.ReadFile("/sys/class/bdi/" + m.Device + "/read_ahead_kb")
	kibibytes, _ := strconv.ParseInt(strings.TrimSpace(string(text)), 10, 64)
	return kibibytes << 10
}

// Tally is what a mount of an origin on that file system is to keep track of.
// FUSE drops a file's pages at every open unless the server says otherwise, as the cluster file systems do.
func Tally(m mounts.Info) *control.TallySpec {
	keepers := []string{"fuse.glusterfs", "fuse.ceph-fuse", "fuse.mfs", "fuse.juicefs", "fuse.daos"}
	isFUSE := m.Type == "fuse" || strings.HasPrefix(m.Type, "fuse.")
	return &control.TallySpec{DropsPages: isFUSE && !slices.Contains(keepers, m.Type) && !strings.HasPrefix(m.Source, "mfs#")}
}

// RoundTrip measures a call to the server of a path that has just answered. It is zero if that fails.
func RoundTrip(path string) time.Duration {
	trip, _ := errand.Run(probeLimit, nil, func() (time.Duration, error) {
		fd, err := unix.Open(path, unix.O_PATH|unix.O_CLOEXEC, 0)
		if err != nil {
			return 0, err
		}
		defer unix.Close(fd)
		return origin.RoundTrip(fd), nil
	})
	return trip
}
