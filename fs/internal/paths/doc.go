// Package paths turns nodes into paths on the origin, and runs calls on them. A path is relative to
// the mount's root, which is ".". The cache and other mounts know absolute ones.
//
// A call that a rename through the mount has overtaken is repeated at the new path, and a program
// stays in its working directory when another node renames that.
//
// A directory is its inode. Each call opens the directory that it works in, and checks its inode number and
// file handle, which costs no round trip. The directories that programs have entered are held open, and
// are reached by that descriptor once they have been renamed elsewhere.
package paths
