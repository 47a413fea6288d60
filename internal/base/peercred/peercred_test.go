package peercred

import (
	"net"
	"os"
	"testing"

	"golang.org/x/sys/unix"
)

func TestAPeerIsKnownUntilTheSocketIsClosed(t *testing.T) {
	pair, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		t.Fatal(err)
	}
	defer unix.Close(pair[1])
	file := os.NewFile(uintptr(pair[0]), "socket")
	defer file.Close()
	conn, err := net.FileConn(file)
	if err != nil {
		t.Fatal(err)
	}
	socket := conn.(*net.UnixConn)

	peer, err := Of(socket)
	if err != nil || int(peer.Pid) != os.Getpid() || !IsOwnUser(socket) {
		t.Errorf("this process shows as %+v: %v", peer, err)
	}
	_ = socket.Close()
	if IsOwnUser(socket) {
		t.Error("a peer whose credentials cannot be read passed for our own user")
	}
}
