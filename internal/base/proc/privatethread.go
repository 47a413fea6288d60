package proc

import "runtime"

// PrivateThread is an operating system thread with a descriptor table of its own. What it opens is
// closed as soon as it is killed, and while it is stuck it keeps none of the process's files open.
type PrivateThread struct {
	calls chan func()
}

// NewPrivateThread starts a thread whose table has a copy of one descriptor, under the same number.
// Call it before the process has any file of an origin; see [KeepOnly]. If the kernel refuses, the
// error comes with a working thread that shares the process's table.
func NewPrivateThread(keep int) (*PrivateThread, error) {
	t := &PrivateThread{calls: make(chan func())}
	go func() {
		runtime.LockOSThread()
		for call := range t.calls {
			call()
		}
	}()
	return t, t.Do(func() error { return KeepOnly(keep) })
}

// Do runs work on the thread. The work may use bare descriptors only, since Go closes and
// polls an os.File from any thread.
func (t *PrivateThread) Do(work func() error) error {
	done := make(chan error)
	t.calls <- func() { done <- work() }
	return <-done
}
