// Package control is the protocol between keepers, servers, daemons and commands.
//
// Messages are length-prefixed JSON on Unix stream sockets, with descriptors
// attached where a message says so. The sockets are abstract, so they outlive
// the cache directory and leave no file behind. Anyone may bind an abstract
// name, so each ends in a random suffix, is found in the kernel's list of sockets,
// and is believed only after a look at the peer's credentials.
//
// A daemon listens on one [CacheAddress], for its own user and root. For each of its mounts a
// server listens on a [MountAddress], which that mount's user may also call, and on the cache's
// [Address.Mounts]. The listener speaks first, with a [Hello]. The caller then sends one
// request; see [Op].
package control
