// Package proc is the only code that reads /proc. It tells what FUSE does not say about a caller,
// and what a process needs to know about itself and its relatives.
//
// Some files there wait for a lock that exec holds while it closes descriptors, and so while it
// waits for our answer to FLUSH: stat, maps, wchan and the links in fd. A thread's status and
// fdinfo never wait. So status is read first, the other files are left alone during an exec, and
// each read of them has a time limit as well.
//
// A caller that cannot be seen is taken to be alive and to hold its files.
package proc
