// Package control is the protocol between a daemon and its keepers and commands.
//
// Messages are length-prefixed JSON on Unix stream sockets, with descriptors
// attached where a message says so. The sockets are abstract, so they outlive
// the cache directory and leave no file behind. Anyone may bind an abstract
// name, so each ends in a random suffix, is found through /proc/net/unix, and
// is believed only after a look at the peer's credentials.
//
// A daemon listens on one [CacheAddress], for its own user and root, and on one
// [MountAddress] for each mount, which that mount's user may also call. It
// speaks first, with a [Hello]. The caller then sends one request; see [Op].
package control
