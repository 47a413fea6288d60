// Package inode is a mount's table of nodes: the tree of names, each file's attributes and how
// fresh they are, listings, and negative dentries. It knows no FUSE and makes no system call.
//
// Every function here must be called inside a step of the mount's lock. Mutators journal
// themselves: they mark the node dirty, and [Table.Commit] records the dirty nodes as the step ends.
package inode
