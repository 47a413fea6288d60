package origin

import (
	"errors"
	"log/slog"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"stagefs/internal/sys/descriptor"
)

// workers is how many calls may be in the kernel at once, for each mount.
const workers = 128

var (
	// ErrUnavailable is what a caller that allows stale answers gets while the origin is down.
	ErrUnavailable = errors.New("the origin does not answer")
	// ErrChanged means that a path no longer leads to the file that it led to.
	ErrChanged = errors.New("the file was replaced on the origin")
	// ErrEarlierWrite comes with an error that may be the only report of an earlier write's loss.
	ErrEarlierWrite = errors.New("an earlier write may have been lost")
)

// Config describes an origin.
type Config struct {
	Root    int    // a descriptor of its root, which the Origin takes over
	Path    string // where to look for it after a remount
	Type    int64  // statfs's f_type, by which it is recognised there
	Inode   uint64 // the root's inode number, likewise
	Local   bool   // a local disk: calls neither hang nor are repeated
	Timeout time.Duration
	As      *Identity // who checks on it during an outage
	Log     *slog.Logger
}

// Origin is one directory tree on network storage.
type Origin struct {
	Waits Stopwatch
	Speed Speedometer

	config       Config
	sshfs        bool
	closed       chan struct{}
	remount      atomic.Uint32 // counts the times that the root was opened anew
	outage       atomic.Pointer[outage]
	outages      atomic.Int64
	failing      sync.Mutex // so that an outage is counted and logged before anyone acts on it
	partial      partialOutage
	groupEntries atomic.Bool // see [Origin.ReadGroupEntries]
	watch        func(thread uint32, changing bool)

	mu        sync.Mutex
	root      *descriptor.FD // nil once closed
	slots     chan struct{}  // a token for each running call; new after a remount
	probe     *probe         // the one in progress
	devices   []uint32       // that the root has been on
	abandoned []*abandonedCall
}

// New makes no call on the origin, so it works during an outage.
func New(config Config) *Origin {
	return &Origin{
		devices: []uint32{deviceOf(config.Root)},
		sshfs:   isOnSSHFS(config),
		config:  config, closed: make(chan struct{}), watch: func(uint32, bool) {},
		partial: partialOutage{stuck: map[fileKey]int{}},
		root:    descriptor.New(config.Root), slots: make(chan struct{}, workers),
	}
}

// Close fails the calls that are waiting, and lets go of the root.
func (o *Origin) Close() {
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.root != nil {
		close(o.closed)
		o.root.Release()
		o.root = nil
	}
}

// IsRootDevice reports whether a file with that Dev is on the same file system as the root.
func (o *Origin) IsRootDevice(dev uint32) bool {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.devices[0] == 0 || slices.Contains(o.devices, dev)
}

// deviceOf asks only the kernel. Before Linux 4.11 it cannot, and gives zero.
func deviceOf(fd int) uint32 {
	var st unix.Statx_t
	if unix.Statx(fd, "", unix.AT_EMPTY_PATH|unix.AT_STATX_DONT_SYNC, 0, &st) != nil {
		return 0
	}
	return uint32(unix.Mkdev(st.Dev_major, st.Dev_minor))
}

// link returns the root, held for the caller, or nil once closed.
func (o *Origin) link() (*descriptor.FD, chan struct{}) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.root == nil {
		return nil, nil
	}
	return o.root.Hold(), o.slots
}
