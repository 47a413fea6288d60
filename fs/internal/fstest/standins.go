package fstest

import (
	"maps"
	"math"
	"slices"
	"sync"
	"testing"

	"golang.org/x/sys/unix"

	"stagefs/cache"
	"stagefs/fs/internal/device"
	"stagefs/fs/internal/inode"
	"stagefs/fs/internal/metadata"
	"stagefs/fs/internal/request"
	"stagefs/fs/internal/save"
	"stagefs/internal/origin"
	"stagefs/internal/service/control"
)

// Kernel remembers which names it was told to forget.
type Kernel struct {
	mu    sync.Mutex
	names []string
}

// ForgottenNames lists those names.
func (k *Kernel) ForgottenNames() []string {
	k.mu.Lock()
	defer k.mu.Unlock()
	return slices.Clone(k.names)
}

// Many remembers the names.
func (k *Kernel) Many(_ []uint64, names []inode.Key, _ device.Wait) {
	k.mu.Lock()
	defer k.mu.Unlock()
	for _, key := range names {
		k.names = append(k.names, key.Name)
	}
}

// Name remembers the name.
func (k *Kernel) Name(name inode.Key, wait device.Wait) { k.Many(nil, []inode.Key{name}, wait) }

func (*Kernel) Attr(uint64)                          {}
func (*Kernel) PagesFrom(uint64, int64, device.Wait) {}
func (*Kernel) PagesBeforeRead(uint64, uint32)       {}
func (*Kernel) SizeBeforeRead(uint64, uint32, int64) {}
func (*Kernel) Growth(uint64, int64, func() bool)    {}

// Keeper holds descriptors and notes, as a real one does.
type Keeper struct {
	mu    sync.Mutex
	held  map[string]int
	notes map[string]save.Note
}

func newKeeper(t *testing.T) *Keeper {
	k := &Keeper{held: map[string]int{}, notes: map[string]save.Note{}}
	t.Cleanup(func() {
		for key := range maps.Clone(k.held) {
			k.Drop(key)
		}
	})
	return k
}

// Count is how many descriptors and notes it has.
func (k *Keeper) Count() int {
	k.mu.Lock()
	defer k.mu.Unlock()
	return len(k.held) + len(k.notes)
}

func (k *Keeper) Hold(key string, fd int) {
	k.Drop(key)
	k.mu.Lock()
	defer k.mu.Unlock()
	k.held[key], _ = unix.FcntlInt(uintptr(fd), unix.F_DUPFD_CLOEXEC, 0)
}

func (k *Keeper) Drop(key string) {
	k.mu.Lock()
	defer k.mu.Unlock()
	if fd, held := k.held[key]; held {
		_ = unix.Close(fd)
		delete(k.held, key)
	}
}

func (k *Keeper) duplicate(key string) (int, bool) {
	k.mu.Lock()
	defer k.mu.Unlock()
	fd, held := k.held[key]
	if !held {
		return 0, false
	}
	fd, err := unix.FcntlInt(uintptr(fd), unix.F_DUPFD_CLOEXEC, 0)
	return fd, err == nil
}

func (k *Keeper) NoteSave(key string, note save.Note) {
	k.mu.Lock()
	defer k.mu.Unlock()
	k.notes[key] = note
}

func (k *Keeper) ForgetSave(key string) {
	k.mu.Lock()
	defer k.mu.Unlock()
	delete(k.notes, key)
}

// NoLocks is a mount in which no file is locked.
type NoLocks struct{}

func (NoLocks) AnyLocked(uint64) bool          { return false }
func (NoLocks) FlockedLocked(uint64) bool      { return false }
func (NoLocks) LostLocked(uint64, uint64) bool { return false }

// NoPeers is a job of one node.
type NoPeers struct{}

func (NoPeers) Data(string, cache.Version, int64, int) ([]byte, func(), bool) { return nil, nil, false }
func (NoPeers) Own(string, int64) bool                                        { return false }
func (NoPeers) Position() float64                                             { return 0 }
func (NoPeers) Window() int                                                   { return math.MaxInt }
func (NoPeers) SharesMetadata(request.Caller) bool                            { return false }
func (NoPeers) Vouch(request.Caller, *inode.Node) bool                        { return false }

func (NoPeers) LookUp(request.Caller, inode.Dentry) (metadata.Found, bool) {
	return metadata.Found{}, false
}

func (NoPeers) List(request.Caller, *inode.Node, *inode.Listing) (*inode.Listing, inode.Instant, bool) {
	return nil, 0, false
}

type noNeighbours struct{}

func (noNeighbours) Shows(string) bool        { return false }
func (noNeighbours) Broadcast(control.Notice) {}

type noListener struct{}

func (noListener) OpenedLocked(request.Caller, *inode.Node, bool, bool) {}
func (noListener) ReadLocked(*inode.Node, int64, int64)                 {}
func (noListener) ClosedLocked(*inode.Node)                             {}
func (noListener) AttrChangingLocked(*inode.Node, origin.Attr)          {}
