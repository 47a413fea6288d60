// Package rpc is how stagefs's processes on one node talk to each other.
//
// A [Conn] is a Unix stream socket on which both ends may send. A [Method] is a call with its own
// request and reply type, and an [Event] is a message without a reply. Either is declared once, as a
// constant that both ends use. A message that embeds [Descriptors] brings open files along.
//
// Each message is a frame: a fixed header with its length, the name of its method, and a gob body.
// The bodies in one direction form one gob stream, so a type is described only once.
//
// Any process may be stopped with its job. A sender therefore waits only until its deadline, and at
// most one frame of a connection waits in memory for a peer that does not read.
//
// Named sockets are abstract, so they leave no file behind. Anyone may bind or dial such a name. So
// each ends in a random suffix and is found in the kernel's list of sockets, and both ends look at
// each other's credentials first. The listener then sends a greeting, whose form is the same in every
// release, and a caller that speaks another [Protocol] hangs up.
package rpc

import "time"

// Protocol numbers all that processes say to each other. Processes with different numbers refuse
// each other, so raise it in each release that changes a message.
const Protocol = 3

const (
	// Heartbeat is the time in which a running process can be expected to answer.
	Heartbeat = 500 * time.Millisecond
	// Silence is the pause after which a process is taken to be stopped.
	Silence = 4 * Heartbeat
	// SendLimit is the longest that a sender waits for a peer that does not read. It is also how long
	// a caller has to begin, after the greeting.
	SendLimit = 15 * Silence
	// lookEvery is how often a process that does not greet is looked at, to see whether it has stopped.
	lookEvery = 20 * time.Millisecond
)

// A stranger is a process of another user than ours or root. What it can make us hold is bounded.
const (
	// MaxStrangerMessage is the largest message of a stranger, in bytes.
	MaxStrangerMessage = 64 << 10
	maxStrangerCalls   = 4   // at a time, on one connection
	maxStrangers       = 512 // connections at a time on one listener, which allows one for each rank of a job
	// maxStrangerReply is the largest message of a stranger whom root has called.
	maxStrangerReply = 16 << 20

	// maxMessage allows a mount to declare millions of open and pinned files at once.
	maxMessage = 1 << 30
)
