// Package mounts makes, finds and removes stagefs mounts in the kernel's mount table.
//
// It never calls into a stagefs mount, so it answers while the origin hangs, while the
// server is away, and when the mount is dead. A mount's type is fuse.stagefs, and its
// source is its cache directory.
package mounts
