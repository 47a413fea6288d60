// Package fs answers the kernel's FUSE requests for one mount, from the origin and the cache.
//
// A node is what the kernel knows as an inode. The table of nodes is also the cache of metadata,
// and it is written to a journal, so that a later daemon gives the same ids the same meaning.
// An open file's node stands for one version: a change made elsewhere gets a new node, so the
// kernel's pages never mix two, while a change made through the mount keeps the node.
//
// Mount.mu guards all of a mount's state. It is taken before any lock of the cache, and is never
// held during a call to the origin, a notification, or another mount's lock. Calls that change
// a name instead mark its node as claimed, which others wait for in a way that can be given up.
package fs
