// Package openfile owns a mount's open files: their handles, their descriptors on the origin, the
// copy that they are read from, and what the kernel has of their pages.
//
// An open file's node stands for one version. A change made elsewhere gets a new node, so the
// kernel's pages never mix two, unless the readers can follow it. A change made through the mount
// keeps the node. Each file is in one state; state.go lists them, with every way from one to another.
//
// A method whose name ends in Locked runs inside a step of the mount's lock, and so does every
// method of an open file. All others run outside.
package openfile
