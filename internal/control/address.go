package control

import (
	"context"
	"crypto/rand"
	"crypto/sha256"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"
)

// Address is the start of an abstract socket's name.
type Address string

// ErrNoDaemon means that no trusted daemon answered at an address.
var ErrNoDaemon = errors.New("no daemon answers")

// CacheAddress is where the daemon of a cache directory listens. It goes by the parent's
// inode: the directory itself may be removed, and jobs with a private /var/tmp mean
// different directories by one path.
func CacheAddress(dir string) Address {
	place := dir
	var parent unix.Stat_t
	if unix.Stat(filepath.Dir(dir), &parent) == nil {
		place = fmt.Sprint(parent.Dev, ":", parent.Ino, ":", filepath.Base(dir))
	}
	sum := sha256.Sum256([]byte(place))
	return Address(fmt.Sprintf("@stagefs/cache/%x", sum[:12]))
}

// MountAddress is where the daemon that serves the mount with that "major:minor" listens.
func MountAddress(device string) Address {
	return Address("@stagefs/mount/" + device)
}

// Listen binds a new name at the address.
func (a Address) Listen() (*net.UnixListener, error) {
	return net.ListenUnix("unix", &net.UnixAddr{Net: "unix", Name: string(a) + "/" + rand.Text()})
}

// Dial connects to the daemon at the address that is run by one of the trusted users, and
// reads its Hello. With no such socket it gives ErrNoDaemon at once. A killed daemon with a
// stuck thread still has its socket, and is silent: ctx bounds the wait for that.
func (a Address) Dial(ctx context.Context, trusted ...uint32) (*Conn, error) {
	names, err := a.names()
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	conns, failures := make(chan *Conn), make(chan error, len(names))
	for _, name := range names {
		go func() {
			conn, err := greet(ctx, name, trusted)
			if err != nil {
				failures <- err
				return
			}
			select {
			case conns <- conn:
			case <-ctx.Done():
				_ = conn.Close()
				failures <- ErrNoDaemon
			}
		}()
	}
	err = ErrNoDaemon
	for range names {
		select {
		case conn := <-conns:
			return conn, nil
		case failure := <-failures:
			if !errors.Is(failure, ErrNoDaemon) {
				err = failure
			}
		}
	}
	return nil, err
}

func (a Address) names() ([]string, error) {
	table, err := os.ReadFile("/proc/self/net/unix")
	if err != nil {
		return nil, fmt.Errorf("look for the daemon's socket: %w", err)
	}
	var names []string
	for line := range strings.Lines(string(table)) {
		if at := strings.Index(line, " "+string(a)+"/"); at >= 0 {
			names = append(names, strings.TrimSpace(line[at:]))
		}
	}
	slices.Sort(names)
	return slices.Compact(names), nil // Accepted connections repeat their listener's name.
}

func greet(ctx context.Context, name string, trusted []uint32) (*Conn, error) {
	socket, err := net.DialUnix("unix", nil, &net.UnixAddr{Net: "unix", Name: name})
	if err != nil {
		return nil, ErrNoDaemon
	}
	conn, err := NewConn(socket)
	if err != nil {
		return nil, err
	}
	if !slices.Contains(trusted, conn.Peer.Uid) {
		_ = conn.Close()
		return nil, ErrNoDaemon
	}
	stop := context.AfterFunc(ctx, func() { _ = conn.Close() })
	message, err := conn.Answer()
	var refusal Refusal
	switch {
	case errors.As(err, &refusal):
	case !stop() || err != nil || message.Hello == nil:
		err = ErrNoDaemon
	case message.Hello.Protocol != Protocol:
		err = Refusal(fmt.Sprintf("the running daemon (process %d) is stagefs %s, which speaks protocol %d, not %d. "+
			"Wait for its mounts to end, or choose another --cache-dir",
			conn.Peer.Pid, message.Hello.Version, message.Hello.Protocol, Protocol))
	default:
		return conn, nil
	}
	_ = conn.Close()
	return nil, err
}
