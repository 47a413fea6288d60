package device

import (
	"errors"
	"fmt"
	"os"
	"sync"
	"sync/atomic"
	"time"
	"unsafe"

	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"

	"stagefs/internal/sys/await"
	"stagefs/internal/sys/descriptor"
	"stagefs/internal/sys/proc"
)

// FileSystem answers requests. The methods added here must not wait. A quick one that returns false has
// changed nothing, and the request goes to the ordinary method.
type FileSystem interface {
	fuse.RawFileSystem
	QuickLookup(in *fuse.InHeader, name string, out *fuse.EntryOut) bool
	QuickRead(in *fuse.ReadIn, buf []byte) (size int, done bool)
	QuickOpen(in *fuse.OpenIn, out *fuse.OpenOut) bool
	QuickRelease(in *fuse.ReleaseIn) bool
	// WriteLost tells of a write to a node that has failed without reaching the file system.
	WriteLost(node uint64)
	// OpenAs tells how programs have a node open, if they have.
	OpenAs(node uint64) (file OpenFile, isOpen bool)
}

// Device is one FUSE connection.
type Device struct {
	fs      FileSystem
	server  *fuse.ProtocolServer
	options *fuse.MountOptions
	offered fuse.InitIn
	granted uint64
	memory  int
	gone    chan struct{}
	vanish  func()
	repeats map[uint64]bool // not changed once serving

	sharedSlots int // how many fit in memory
	releases    releases
	reopens     reopens
	memos       memos
	poller      poller

	stopping atomic.Bool
	readers  atomic.Int32 // workers that are waiting for a request, or about to
	quickRun atomic.Int64 // how many requests in a row have been quick
	starved  atomic.Bool  // there is no reader, for want of a slot
	workers  sync.WaitGroup

	mu     sync.Mutex
	fd     *descriptor.FD // nil once closed
	clone  *descriptor.FD // for the notifiers; nil once closed, or if there is none
	spare  []*slot        // lowest number last
	unused []int          // slots that are not mapped, lowest last
}

// Open takes over the descriptors of a connection and its request memory, and answers INIT
// unless an earlier process has. A connection that has ended is not an error; see Gone.
// The options' PanicHandler only reports a panic, which ends the process whatever it returns.
func Open(fd, memory int, fs FileSystem, options *fuse.MountOptions) (*Device, error) {
	// go-fuse recovers from a handler's panic, and would go on with the state that it has half changed.
	fatal := *options
	fatal.PanicHandler = func(cause any) fuse.Status { panic(cause) }
	d := &Device{
		fs: fs, server: fuse.NewProtocolServer(fs, &fatal), options: options,
		memory: memory, fd: descriptor.New(fd), gone: make(chan struct{}),
	}
	d.vanish = sync.OnceFunc(func() { close(d.gone) })
	var err error
	d.sharedSlots, err = sizeMemory(memory)
	err = errors.Join(err, unix.SetNonblock(fd, false))
	if err == nil {
		err = d.negotiate(fd)
	}
	if errors.Is(err, unix.ENODEV) || errors.Is(err, unix.ECONNABORTED) {
		d.vanish()
	} else if err != nil {
		d.Close()
		return nil, fmt.Errorf("cannot start the FUSE connection: %w", err)
	}
	return d, nil
}

func (d *Device) negotiate(fd int) error {
	s, err := d.mapSlot(0)
	if err != nil {
		return err
	}
	defer func() { _ = unix.Munmap(s.memory) }()
	for s.header().Length == 0 {
		if _, err := unix.Read(fd, s.memory[requestAt:]); err != nil && !errors.Is(err, unix.EINTR) {
			return err
		}
	}
	copy(unsafe.Slice((*byte)(unsafe.Pointer(&d.offered)), unsafe.Sizeof(d.offered)), s.request())
	reply := make([]byte, requestAt)
	n, _ := d.server.HandleRequest([][]byte{s.request()}, [][]byte{reply})
	if s.header().Opcode != opInit || n <= headerSize {
		return errors.New("the kernel's INIT request is not understood")
	}
	// The first answer is the one in force, whatever this version would have said.
	if s.state().Load() != answered {
		copy(s.replyRoom(), reply[:n])
		s.state().Store(answered)
	}
	d.granted = (*fuse.InitOut)(unsafe.Pointer(&s.replyRoom()[headerSize])).Flags64()
	if _, err := unix.Write(fd, s.reply()); err != nil && !errors.Is(err, unix.ENOENT) {
		return err
	}
	return nil
}

// UseClone takes over a clone of the connection for the notifiers. Given -1, it tries to make one.
func (d *Device) UseClone(clone int) (err error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if clone < 0 {
		clone, err = descriptor.CloneFUSE(d.fd.N)
	}
	if err == nil {
		d.clone = descriptor.New(clone)
	}
	return err
}

// Has reports whether a capability was agreed with the kernel.
func (d *Device) Has(capability uint64) bool { return d.granted&capability != 0 }

// hold returns the connection for the caller to release, or nil once it is closed.
func (d *Device) hold() *descriptor.FD {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.fd == nil {
		return nil
	}
	return d.fd.Hold()
}

func (d *Device) use(f func(fd int) error) error {
	fd := d.hold()
	if fd == nil {
		return os.ErrClosed
	}
	defer fd.Release()
	return f(fd.N)
}

func (d *Device) send(message []byte) error {
	return d.use(func(fd int) error {
		_, err := unix.Write(fd, message)
		return err
	})
}

// Gone is closed once the kernel has ended the connection.
func (d *Device) Gone() <-chan struct{} { return d.gone }

// Stop reads no more requests, and waits that long at most for those in hand.
func (d *Device) Stop(patience time.Duration) {
	d.stopping.Store(true)
	if fd := d.hold(); fd != nil {
		_ = unix.SetNonblock(fd.N, true)
		fd.Release()
	}
	// A signal restarts a blocked read, which then finds that it may not block.
	await.Until(readersLeave, func() bool {
		waiting := d.readers.Load() > 0
		if waiting {
			signalEveryThread()
		}
		return !waiting
	})
	await.AtMost(patience, d.workers.Wait)
}

func signalEveryThread() {
	for _, thread := range proc.OwnThreads() {
		_ = unix.Tgkill(os.Getpid(), thread, unix.SIGURG)
	}
}

// Close lets go of the connection, as soon as the last request in hand is answered.
func (d *Device) Close() {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.fd == nil {
		return
	}
	d.fd.Release()
	d.fd = nil
	if d.clone != nil {
		d.clone.Release()
		d.clone = nil
	}
	for _, s := range d.spare {
		_ = unix.Munmap(s.memory)
	}
	d.spare = nil
	_ = unix.Close(d.memory)
}
