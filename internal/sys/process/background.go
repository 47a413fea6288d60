package process

import (
	"os"
	"os/signal"
	"runtime/debug"

	"golang.org/x/sys/unix"

	"stagefs/internal/sys/proc"
)

// maxThreads allows for many mounts whose origins have all hung.
const maxThreads = 100_000

// EnterBackground is the first call in a process that a [Command] started, and returns the
// command's Parent. It closes what else was inherited: a pipe left open would keep a shell or
// slurmd waiting.
func EnterBackground() *os.File {
	proc.SetName("stagefs")
	debug.SetMaxThreads(maxThreads)
	unix.CloseOnExec(parentFD)
	for _, fd := range proc.InheritedDescriptors(parentFD + 1) {
		_ = unix.Close(fd)
	}
	return os.NewFile(parentFD, "descriptor from the parent")
}

// BeginService readies a server or a daemon, and returns the signals that ask it to hand over.
func BeginService() <-chan os.Signal {
	handOver := make(chan os.Signal, 1)
	signal.Notify(handOver, unix.SIGTERM, unix.SIGINT)
	signal.Ignore(unix.SIGHUP, unix.SIGXFSZ)
	unix.Umask(0)
	liftFileSizeLimit()
	return handOver
}

// liftFileSizeLimit raises `ulimit -f` as far as it may, since that also limits cache files and
// shared memory. The job is still held to it: the kernel checks a write before we see it.
func liftFileSizeLimit() {
	var limit unix.Rlimit
	if unix.Getrlimit(unix.RLIMIT_FSIZE, &limit) == nil {
		limit.Cur = limit.Max
		_ = unix.Setrlimit(unix.RLIMIT_FSIZE, &limit)
	}
}
