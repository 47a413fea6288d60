// Package process starts stagefs's background processes, and has what they need in common.
//
// Much of it follows from two facts about a hung origin. Closing a file of the origin is a call
// to it, and exec closes descriptors, so a process that holds such files cannot start a program
// in the usual way. And a killed process keeps all its descriptors open for as long as one of its
// threads is stuck there. A [Thread] with a descriptor table of its own avoids both.
package process
