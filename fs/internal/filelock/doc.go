// Package filelock takes programs' flock and fcntl locks on the origin.
//
// The origin's locks belong to an open file, so each owner gets a descriptor of its own. The keeper
// holds a duplicate, under a key that says whose it is, so locks outlive the server without a journal.
//
// # Shared-memory files
//
// SQLite in WAL mode and LMDB coordinate through a file that all their processes map. Each mount has
// pages of its own, so two mounts that both used that file would corrupt the database. A mount that locks
// one therefore holds all of it exclusively on the origin, and its processes take their locks on a local
// file, the arbiter. The hold lasts until each handle that has asked for a lock is released, which comes
// after its mapping has gone and the dirty pages have been written.
//
// Both libraries lock before they map, and the kernel tells a file system nothing of a mapping. So such a
// file is known by its name together with the bytes that are locked.
package filelock
