package histories

import (
	"fmt"
	"path"
	"strings"

	"golang.org/x/sys/unix"
)

const (
	nodeCount    = 2
	processCount = 5
	slotCount    = 3 // how many descriptors a process can have
)

type operation string

const (
	opStart     operation = "start" // in /run, or in / while there is no /run
	opFork      operation = "fork"  // the child inherits every descriptor
	opExit      operation = "exit"  // with status 0, and its descriptors still open
	opKill      operation = "kill"
	opRest      operation = "rest" // every file becomes old enough to be cached
	opOpen      operation = "open"
	opDup       operation = "dup"
	opClose     operation = "close"
	opWrite     operation = "write"
	opPwrite    operation = "pwrite"
	opFtruncate operation = "ftruncate"
	opFsync     operation = "fsync"
	opPread     operation = "pread"
	opFlock     operation = "flock"
	opFcntl     operation = "fcntl" // a record lock on the whole file
	opCat       operation = "cat"   // open, read everything, close
	opStat      operation = "stat"
	opTruncate  operation = "truncate"
	opRename    operation = "rename"
	opRemove    operation = "remove"
	opList      operation = "ls"
	opChdir     operation = "cd"
	opMkdir     operation = "mkdir"
	opMoveDir   operation = "mvdir"
)

// An openMode is named as in fopen, or PHP's "c" for creating without truncating.
type openMode string

var openFlags = map[openMode]int{
	"r":  unix.O_RDONLY,
	"r+": unix.O_RDWR,
	"w":  unix.O_WRONLY | unix.O_CREAT | unix.O_TRUNC,
	"w+": unix.O_RDWR | unix.O_CREAT | unix.O_TRUNC,
	"a":  unix.O_WRONLY | unix.O_CREAT | unix.O_APPEND,
	"x":  unix.O_WRONLY | unix.O_CREAT | unix.O_EXCL,
	"c+": unix.O_RDWR | unix.O_CREAT,
}

func (m openMode) has(flag int) bool { return openFlags[m]&flag != 0 }
func (m openMode) reads() bool       { return !m.has(unix.O_WRONLY) }
func (m openMode) writes() bool      { return m.has(unix.O_WRONLY | unix.O_RDWR) }

type lockKind string

const (
	unlocked  lockKind = ""
	shared    lockKind = "shared"
	exclusive lockKind = "exclusive"
)

func (k lockKind) excludes(other lockKind) bool {
	return k != unlocked && other != unlocked && (k == exclusive || other == exclusive)
}

// A call is one step of a history. Offsets and lengths count blocks.
type call struct {
	Op      operation
	Process int
	Node    int    // of start
	Child   int    // of fork
	Slot    int    // the descriptor
	NewSlot int    // of dup
	Path    string // from the history's own directory if it starts with a slash, else from the working directory
	NewPath string
	Mode    openMode
	Lock    lockKind
	Offset  int
	Length  int
	Data    string
}

func (c call) takesLock() bool {
	return (c.Op == opFlock || c.Op == opFcntl) && c.Lock != unlocked
}

func (c call) usesWorkingDirectory() bool {
	isRelative := func(name string) bool { return name != "" && !path.IsAbs(name) }
	return isRelative(c.Path) || isRelative(c.NewPath)
}

func (c call) String() string {
	if c.Op == opRest {
		return fmt.Sprint("rest for ", restPause)
	}
	return strings.TrimSpace(fmt.Sprintf("p%d %s %s", c.Process, c.Op, c.arguments()))
}

func (c call) arguments() string {
	switch c.Op {
	case opStart:
		return fmt.Sprint("on node ", c.Node)
	case opFork:
		return fmt.Sprint("p", c.Child)
	case opOpen:
		return fmt.Sprintf("%s %q as fd%d", c.Path, c.Mode, c.Slot)
	case opDup:
		return fmt.Sprintf("fd%d as fd%d", c.Slot, c.NewSlot)
	case opClose, opFsync:
		return fmt.Sprint("fd", c.Slot)
	case opWrite:
		return fmt.Sprintf("fd%d %q", c.Slot, c.Data)
	case opPwrite:
		return fmt.Sprintf("fd%d %q at %d", c.Slot, c.Data, c.Offset)
	case opFtruncate:
		return fmt.Sprintf("fd%d to %d", c.Slot, c.Length)
	case opPread:
		return fmt.Sprintf("fd%d %d at %d", c.Slot, c.Length, c.Offset)
	case opFlock, opFcntl:
		if c.Lock == unlocked {
			return fmt.Sprintf("fd%d unlock", c.Slot)
		}
		return fmt.Sprintf("fd%d %s", c.Slot, c.Lock)
	case opTruncate:
		return fmt.Sprintf("%s to %d", c.Path, c.Length)
	}
	return c.Path + " " + c.NewPath
}

// A result is what a call gave: an error, or else the blocks, size or names that it read.
type result struct {
	Errno unix.Errno
	Value string
}

// anyErrno in an expected result stands for every error.
const anyErrno = ^unix.Errno(0)

var (
	succeeded = result{}
	failed    = result{Errno: anyErrno}
	refused   = result{Errno: unix.EAGAIN}
	stale     = result{Errno: unix.ESTALE}
	notFound  = result{Errno: unix.ENOENT}
	exists    = result{Errno: unix.EEXIST}
)

func (want result) accepts(got result) bool {
	return want == got || want == failed && got.Errno != 0
}

func (r result) String() string {
	switch r.Errno {
	case 0:
		if r.Value == "" {
			return "ok"
		}
		return fmt.Sprintf("%q", r.Value)
	case anyErrno:
		return "an error"
	}
	return unix.ErrnoName(r.Errno)
}
