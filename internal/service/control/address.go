package control

import (
	"crypto/rand"
	"crypto/sha256"
	"fmt"
	"net"
	"path/filepath"

	"golang.org/x/sys/unix"
)

// Address is the start of an abstract socket's name.
type Address string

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

// Mounts is where every mount of the cache at that address can be asked for its figures.
func (a Address) Mounts() Address { return a + ".mounts" }

// MountAddress is where the server of the mount with that "major:minor" listens.
func MountAddress(device string) Address {
	return Address("@stagefs/mount/" + device)
}

// Listen binds a new name at the address.
func (a Address) Listen() (*net.UnixListener, error) {
	return net.ListenUnix("unix", &net.UnixAddr{Net: "unix", Name: string(a) + "/" + rand.Text()})
}
