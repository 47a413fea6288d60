package keeper

import (
	"os"
	"sync"

	"golang.org/x/sys/unix"
)

// originFiles is every open file of an origin that this process holds for a daemon.
//
// Closing one is a call to the origin, and may hang. So they are closed in the background,
// and a new daemon is started with them left open: exec would otherwise close them, and no
// daemon could start during an outage.
var originFiles = struct {
	sync.Mutex
	numbers map[*os.File]int
}{numbers: map[*os.File]int{}}

// closers bounds the threads that a hung origin can take.
var closers = make(chan struct{}, 64)

// Go's first start of a process tries out pidfds on a child that closes all our descriptors,
// and waits for it. Looking up a process makes the same trial, while none is an origin's.
var tryPidfds = sync.OnceFunc(func() {
	if self, err := os.FindProcess(os.Getpid()); err == nil {
		_ = self.Release()
	}
})

func (k *Keeper) hold(key string, file *os.File) {
	k.drop(key)
	originFiles.Lock()
	defer originFiles.Unlock()
	if file.Fd() == reportFD {
		file = moveUp(file)
	}
	k.held[key] = file
	originFiles.numbers[file] = int(file.Fd())
}

// plug keeps the number reportFD taken, once an origin's file has landed on it.
var plug *os.File

// moveUp takes an origin's file off the number reportFD. A new daemon gets its report pipe
// there, which would close the file.
func moveUp(file *os.File) *os.File {
	null, err := os.Open(os.DevNull)
	if err != nil {
		return file
	}
	higher, err := unix.FcntlInt(file.Fd(), unix.F_DUPFD_CLOEXEC, reportFD+1)
	if err != nil {
		_ = null.Close()
		return file
	}
	plug = file
	go func() { // Replacing a descriptor closes it, which may hang.
		defer null.Close()
		_ = unix.Dup3(int(null.Fd()), int(plug.Fd()), unix.O_CLOEXEC)
	}()
	return os.NewFile(uintptr(higher), file.Name())
}

func (k *Keeper) drop(key string) {
	file, ok := k.held[key]
	if !ok {
		return
	}
	delete(k.held, key)
	go func() {
		closers <- struct{}{}
		defer func() { <-closers }()
		originFiles.Lock()
		delete(originFiles.numbers, file)
		originFiles.Unlock()
		_ = file.Close()
	}()
}

// withOriginFiles calls start with a child's descriptors from 3 up: first, and then each
// origin file under the number that it has here.
func withOriginFiles(first *os.File, start func(extra []*os.File) error) error {
	const base = 3
	originFiles.Lock()
	defer originFiles.Unlock()
	extra := []*os.File{first}
	for file, number := range originFiles.numbers {
		if number <= base {
			continue
		}
		if missing := number - base + 1 - len(extra); missing > 0 {
			extra = append(extra, make([]*os.File, missing)...)
		}
		extra[number-base] = file
	}
	return start(extra)
}
