package keeper

import (
	"os"
	"sync"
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

func (k *Keeper) hold(key string, file *os.File) {
	k.drop(key)
	k.held[key] = file
	originFiles.Lock()
	defer originFiles.Unlock()
	originFiles.numbers[file] = int(file.Fd())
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
