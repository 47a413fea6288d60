// Package request says for whom work on a mount is done, how long they may be kept waiting, and
// what they are told of an error.
package request

import (
	"errors"
	"os"
	"syscall"

	"stagefs/fs/internal/inode"
	"stagefs/internal/origin"
	"stagefs/internal/sys/proc"
)

// OwnUID and OwnGID are the server's own.
var OwnUID, OwnGID = uint32(os.Geteuid()), uint32(os.Getegid())

// Caller is whoever a piece of work is carried out for.
type Caller struct {
	origin.Caller
	Thread  proc.Thread // zero for the mount's own work, and for pages that the kernel writes back
	UID     uint32      // who the origin sees
	ForPeer bool        // it answers another node's question, which must not be passed on
}

// Request is a FUSE request that has been admitted, and its node.
type Request struct {
	Caller
	ID   uint64 // the same if the request is repeated
	Node *inode.Node
}

// As is the caller for work that is done as that user, or with nil as this process.
func As(id *origin.Identity) Caller { return For(origin.Caller{As: id}) }

// For is the caller for work that no request has asked for.
func For(c origin.Caller) Caller {
	if c.As == nil {
		return Caller{Caller: c, UID: OwnUID}
	}
	return Caller{Caller: c, UID: c.As.UID}
}

// Origin is the caller as the origin knows it.
func (c Caller) Origin() origin.Caller { return c.Caller }

// WithStale says whether the caller has an older answer to give while the origin is down.
func (c Caller) WithStale(allowed bool) Caller {
	c.AllowStale = allowed
	return c
}

// firstInternalErrno is where the kernel's own error numbers begin. It refuses a reply with one of those.
const firstInternalErrno = 512

// Errno is what a program is told of an error.
func Errno(err error) syscall.Errno {
	errno, isErrno := errors.AsType[syscall.Errno](err)
	switch {
	case errors.Is(err, origin.ErrChanged):
		return syscall.ESTALE
	case !isErrno || errno >= firstInternalErrno:
		return syscall.EIO
	case errno == syscall.ENOSYS: // The kernel would stop sending that request, for the whole mount.
		return syscall.ENOTSUP
	}
	return errno
}
