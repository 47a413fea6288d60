package control

import (
	"crypto/sha256"
	"fmt"
	"path/filepath"

	"golang.org/x/sys/unix"

	"stagefs/internal/rpc"
)

// CacheAddress is where the daemon of a cache directory listens. It goes by the parent's
// inode: the directory itself may be removed, and jobs with a private /var/tmp mean
// different directories by one path.
func CacheAddress(dir string) rpc.Address {
	place := dir
	var parent unix.Stat_t
	if unix.Stat(filepath.Dir(dir), &parent) == nil {
		place = fmt.Sprint(parent.Dev, ":", parent.Ino, ":", filepath.Base(dir))
	}
	sum := sha256.Sum256([]byte(place))
	return rpc.Address(fmt.Sprintf("@stagefs/cache/%x", sum[:12]))
}

// ServersAddress is where every server of the cache at that address listens.
func ServersAddress(cache rpc.Address) rpc.Address { return cache + ".servers" }

// MountAddress is where the server of the mount with that "major:minor" listens.
func MountAddress(device string) rpc.Address { return rpc.Address("@stagefs/mount/" + device) }
