package keeper

import (
	"os"

	"golang.org/x/sys/unix"

	"stagefs/internal/service/control"
)

// spareDescriptors are never used for holding files. Without them, a keeper at its limit could
// start no server and write no log.
const spareDescriptors = 32

// closers bounds the threads that a hung origin can take.
var closers = make(chan struct{}, 64)

// hold keeps the descriptor that came with a [control.Hold]. It comes without one when this process is
// out of descriptors, and the older one under that key would then be the wrong file.
func (k *Keeper) hold(held control.Held) {
	key, files := held.Key, held.TakeFiles()
	k.drop(key)
	if held.Sent == 0 { // We were stopped, and the server will send it again.
		return
	}
	if len(files) == 1 && !isSpare(files[0]) {
		k.held[key] = files[0]
		return
	}
	for _, file := range files {
		closeInBackground(file)
	}
	k.log().Warn("the keeper cannot hold an open file, so it may not survive a takeover; raise `ulimit -Hn`", "held", len(k.held))
}

// isSpare reports whether the file has one of the last spareDescriptors numbers. The kernel gives out
// the lowest free number, so all below it are taken.
func isSpare(file *os.File) bool {
	var limit unix.Rlimit
	return unix.Getrlimit(unix.RLIMIT_NOFILE, &limit) == nil && uint64(file.Fd())+spareDescriptors >= limit.Cur
}

func (k *Keeper) drop(key string) {
	if file, ok := k.held[key]; ok {
		delete(k.held, key)
		closeInBackground(file)
	}
}

// closeInBackground is for a file of the origin, whose close is a call that may hang.
func closeInBackground(file *os.File) {
	go func() {
		closers <- struct{}{}
		defer func() { <-closers }()
		_ = file.Close()
	}()
}
