package prefetch

import (
	"encoding/binary"
	"hash/maphash"
	"iter"
	"strings"
	"unsafe"
)

// stringHeader is the memory that a string takes beside its bytes.
const stringHeader = int(unsafe.Sizeof(""))

func join(dir, name string) string {
	if dir == "." {
		return name
	}
	return dir + "/" + name
}

// split undoes join.
func split(path string) (dir, name string) {
	at := strings.LastIndexByte(path, '/')
	if at < 0 {
		return ".", path
	}
	return path[:at], path[at+1:]
}

func isWithin(path, dir string) bool {
	return dir == "." || path == dir || strings.HasPrefix(path, dir+"/")
}

// pathHash stands for a path in a set, whose memory then does not depend on the lengths of paths.
// Two paths with one hash cost a hint at most.
type pathHash uint64

var hashSeed = maphash.MakeSeed()

func hashOf(path string) pathHash { return pathHash(maphash.String(hashSeed, path)) }

// pathDeque holds paths up to maxWalkQueueBytes.
type pathDeque struct {
	paths []string
	bytes int
}

// push reports false, and drops the path, if the deque is full.
func (d *pathDeque) push(path string) bool {
	if d.bytes >= maxWalkQueueBytes {
		return false
	}
	d.paths = append(d.paths, path)
	d.bytes += len(path) + stringHeader
	return true
}

func (d *pathDeque) popFirst() string {
	path := d.take(0)
	d.paths = d.paths[1:]
	return path
}

func (d *pathDeque) popLast() string {
	last := len(d.paths) - 1
	path := d.take(last)
	d.paths = d.paths[:last]
	return path
}

func (d *pathDeque) take(index int) string {
	path := d.paths[index]
	d.paths[index] = ""
	d.bytes -= len(path) + stringHeader
	return path
}

// packedPaths is a queue of many paths in little memory. Each is stored as the length that it shares
// with the one before, the length of the rest, and the rest. A copy can be popped without harm to the original.
type packedPaths struct {
	packed                 []byte
	lastPushed, lastPopped string
}

// push stores a path if afford agrees to the bytes that it needs.
func (q *packedPaths) push(path string, afford func(bytes int) bool) bool {
	shared := 0
	for shared < min(len(path), len(q.lastPushed)) && path[shared] == q.lastPushed[shared] {
		shared++
	}
	lengths := binary.AppendUvarint(nil, uint64(shared))
	lengths = binary.AppendUvarint(lengths, uint64(len(path)-shared))
	if !afford(len(lengths) + len(path) - shared) {
		return false
	}
	q.packed = append(q.packed, lengths...)
	q.packed = append(q.packed, path[shared:]...)
	q.lastPushed = path
	return true
}

func (q *packedPaths) isEmpty() bool { return len(q.packed) == 0 }

func (q *packedPaths) pop() string {
	shared := q.popLength()
	rest := q.popLength()
	q.lastPopped = q.lastPopped[:shared] + string(q.packed[:rest])
	q.packed = q.packed[rest:]
	return q.lastPopped
}

func (q *packedPaths) popLength() uint64 {
	length, size := binary.Uvarint(q.packed)
	q.packed = q.packed[size:]
	return length
}

func (q *packedPaths) all() iter.Seq[string] {
	return func(yield func(string) bool) {
		for rest := *q; !rest.isEmpty(); {
			if !yield(rest.pop()) {
				return
			}
		}
	}
}
