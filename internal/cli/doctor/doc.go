// Package doctor tries what stagefs needs of a node, and says what to run, what each result means,
// and what this user can fix. It asks the kernel by doing, never by its version: distributions backport features.
//
// Whatever can hang (a disk, the origin, a trial mount) is tried in a process of its own. A thread
// stuck in a system call would keep the doctor itself from exiting.
package doctor
