package peer

import (
	"bytes"
	"encoding/binary"
	"path"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"stagefs/cache"
	"stagefs/fs/internal/inode"
	"stagefs/internal/origin"
)

// Transport reaches the mounts of one read-only origin on a job's other nodes. Each question has one owner
// among them, so that the origin hears it once.
type Transport interface {
	// Ask returns what the owner's [Answerer.Answer] gave. That has no bytes if this mount is the owner,
	// or if there is no answer within a few seconds. The origin is then asked.
	Ask(q Question) Answer
	// HasOwner reports whether a peer is to be asked for the chunk at that offset of a file.
	HasOwner(path string, offset int64) bool
	// Position is this mount's place among the peers, from 0 up to 1.
	Position() float64
	// Window is how many chunks the mount may read ahead without swamping the peers.
	Window() int
}

// QuestionKind says what a peer is asked for.
type QuestionKind uint8

// The kinds of question.
const (
	AskData      QuestionKind = iota + 1 // a range within one chunk of a version
	AskAttr                              // a name's attributes, or that it is missing
	AskListing                           // a directory's names
	AskReadable                          // the attributes of a file that the job's user has opened
	AskSmallFile                         // AskReadable, with the bytes of a file of one chunk at most
)

// MaxAnswer is the size of the largest answer, in bytes. Only a listing can come near it.
const MaxAnswer = 16 << 20

// Question is what one mount asks another.
type Question struct {
	Kind QuestionKind
	Path string // relative to the origin

	// For AskData.
	Version      cache.Version
	Offset, Size int64
}

// Answer is what a question gets. Its bytes are valid until Free is called, which may be once or never.
type Answer struct {
	Bytes []byte
	Free  func()
}

// isValid reports whether a question stays inside the origin, and inside one chunk of its version.
func (q Question) isValid() bool {
	escapes := path.IsAbs(q.Path) || q.Path == ".." || strings.HasPrefix(q.Path, "../")
	if escapes || path.Clean(q.Path) != q.Path || len(q.Path) >= unix.PathMax || strings.Contains(q.Path, "\x00") {
		return false
	}
	if q.Kind != AskData {
		return q.Path != "." || q.Kind == AskListing
	}
	inVersion := q.Offset >= 0 && q.Offset < q.Version.Size && q.Size <= q.Version.Size-q.Offset
	return inVersion && q.Size > 0 && q.Size <= cache.ChunkSize-q.Offset%cache.ChunkSize
}

// answerHead starts every answer but one to AskData. A listing or a small file's bytes follow it.
type answerHead struct {
	Age       time.Duration // since the origin said so, which needs no agreement of clocks
	Directory cache.Version // of the directory that was listed, or that has the name
	Attr      origin.Attr
	Missing   bool
	Partial   bool // as in [inode.Listing]
}

func (h answerHead) encode(body []byte) []byte {
	head, _ := binary.Append(nil, binary.BigEndian, h)
	return append(head, body...)
}

func decodeAnswer(raw []byte) (head answerHead, body []byte, ok bool) {
	size, err := binary.Decode(raw, binary.BigEndian, &head)
	return head, raw[size:], err == nil && head.Age >= 0
}

// entryHeadSize is that of an entry's inode number and kind. Its name and a NUL follow.
const entryHeadSize = 8 + 4

func encodeListing(listing *inode.Listing) (body []byte) {
	for entry := range listing.After(0) {
		body = binary.BigEndian.AppendUint64(body, entry.Ino)
		body = binary.BigEndian.AppendUint32(body, entry.Kind)
		body = append(body, entry.Name...)
		body = append(body, 0)
	}
	return body
}

func decodeListing(body []byte) (entries []origin.DirEntry, ok bool) {
	for len(body) > entryHeadSize {
		name, rest, ended := bytes.Cut(body[entryHeadSize:], []byte{0})
		if !ended || len(name) == 0 || len(name) >= unix.PathMax || bytes.ContainsRune(name, '/') {
			return nil, false
		}
		entries = append(entries, origin.DirEntry{Name: string(name), Ino: binary.BigEndian.Uint64(body), Kind: binary.BigEndian.Uint32(body[8:])})
		body = rest
	}
	return entries, len(body) == 0
}
