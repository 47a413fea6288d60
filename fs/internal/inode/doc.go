// Package inode is a mount's table of nodes: the tree of names, each file's attributes and how
// fresh they are, listings, and negative dentries. It knows no FUSE and makes no system call.
//
// Every function here must be called inside a step of the mount's lock. Mutators journal
// themselves: they mark the node dirty, and [Table.Commit] records the dirty nodes as the step ends.
//
// # Memory
//
// There is a node for every cached file that was read, which takes 96 bytes, its name, and a place in
// two hash tables. All else has a budget: [Table.Sweep] bounds the other nodes and the listings, and a
// [Lister] bounds one listing.
package inode
