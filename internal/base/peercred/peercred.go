// Package peercred asks the kernel who is at the other end of a Unix socket. An abstract socket has
// no permissions, so this is the only way to keep other users out.
package peercred

import (
	"errors"
	"net"
	"os"

	"golang.org/x/sys/unix"
)

// Of returns the peer's process and user, as they were when it connected or began to listen.
func Of(socket *net.UnixConn) (peer unix.Ucred, err error) {
	raw, err := socket.SyscallConn()
	if err != nil {
		return peer, err
	}
	closed := raw.Control(func(fd uintptr) { peer, err = OfFD(int(fd)) })
	return peer, errors.Join(closed, err)
}

// OfFD is [Of] for a bare descriptor.
func OfFD(fd int) (unix.Ucred, error) {
	peer, err := unix.GetsockoptUcred(fd, unix.SOL_SOCKET, unix.SO_PEERCRED)
	if err != nil {
		return unix.Ucred{}, err
	}
	return *peer, nil
}

// IsOwnUser reports whether the peer is known to run as this process's user.
func IsOwnUser(socket *net.UnixConn) bool {
	peer, err := Of(socket)
	return err == nil && int(peer.Uid) == os.Geteuid()
}
