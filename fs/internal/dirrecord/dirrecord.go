// Package dirrecord keeps what a job has learnt of a static directory in the cache, for later jobs.
//
// A record is an ordinary entry of the cache, so it is charged, checksummed and evicted like a file.
// Its version is the directory's, which changes whenever a file is added, removed or replaced there.
package dirrecord

import (
	"crypto/sha256"
	"encoding/binary"
	"encoding/hex"
	"fmt"
	"hash/crc32"
	"io"
	"slices"
	"strings"

	"stagefs/cache"
	"stagefs/fs/internal/journal"
	"stagefs/internal/origin"
)

// namePrefix starts the name of a record's entry. No file's name can have a NUL.
const namePrefix = "\x00directory-1-"

// Record is one directory's metadata.
type Record struct {
	Listed  bool // Entries has every name
	Entries []Entry
	Missing []string // names that were looked up and not found
}

// Entry is one name in a directory.
type Entry struct {
	origin.DirEntry
	Attr     origin.Attr // zero if it was not looked up, and for a subdirectory, which each job checks
	Readable bool        // the origin let the user open it
	Target   string      // of a symbolic link, if that was read
}

func (r *Record) fields(f *journal.Fields) {
	f.Flag(&r.Listed)
	journal.List(f, &r.Entries, entryFields)
	journal.List(f, &r.Missing, (*journal.Fields).Text)
}

func entryFields(f *journal.Fields, e *Entry) {
	a := &e.Attr
	f.Text(&e.Name)
	journal.Number(f, &e.Ino)
	journal.Number(f, &e.Kind)
	journal.Number(f, &a.Mode)
	if a.Mode == 0 {
		return
	}
	journal.Number(f, &a.Ino)
	for _, field := range [...]*int64{&a.Size, &a.Blocks, &a.Atime, &a.Mtime, &a.Ctime} {
		journal.Number(f, field)
	}
	for _, field := range [...]*uint32{&a.Nlink, &a.UID, &a.GID, &a.Rdev} {
		journal.Number(f, field)
	}
	f.Flag(&e.Readable)
	f.Text(&e.Target)
}

// Store reads and writes the records of one identity. What one has learnt is not used for another,
// who may not be allowed to see it.
type Store struct {
	cache *cache.Cache
	user  *cache.User // its own, so that records do not count as the job's reads
	name  string
}

// NewStore is for that identity.
func NewStore(c *cache.Cache, id origin.Identity) *Store {
	groups := slices.Sorted(slices.Values(id.Groups))
	sum := sha256.Sum256(fmt.Append(nil, id.UID, id.GID, groups))
	return &Store{cache: c, user: c.NewUser(&cache.Counters{}), name: namePrefix + hex.EncodeToString(sum[:8])}
}

// Close ends the store's hold on the records that it has used.
func (s *Store) Close() { s.user.Close() }

// IsRecord reports whether a path in the cache is a record's.
func IsRecord(path string) bool { return strings.Contains(path, "/"+namePrefix) }

func (s *Store) pathOf(dir string) string { return strings.TrimSuffix(dir, "/") + "/" + s.name }

func versionOf(dir origin.Attr, size int64) cache.Version {
	return cache.Version{Inode: dir.Ino, Size: size, Mtime: dir.Mtime, Ctime: dir.Ctime}
}

// Load returns the record of that version of the directory at an absolute path, if there is one.
func (s *Store) Load(dir string, attr origin.Attr) (record Record, found bool) {
	path := s.pathOf(dir)
	s.user.Load(path)
	version, cached := s.user.Version(path)
	if !cached || version != versionOf(attr, version.Size) {
		return record, false
	}
	encoded := make([]byte, version.Size)
	if len(encoded) < crc32.Size || s.transfer(path, version, nil, encoded) != nil {
		return record, false
	}
	body, sum := encoded[:len(encoded)-crc32.Size], encoded[len(encoded)-crc32.Size:]
	if crc32.ChecksumIEEE(body) != binary.LittleEndian.Uint32(sum) {
		return record, false
	}
	fields := journal.Fields{Bytes: body, Reading: true}
	record.fields(&fields)
	for i := range record.Entries {
		record.Entries[i].Attr.Dev = attr.Dev // The number changes from one mount of the origin to the next.
	}
	return record, fields.Err == nil
}

// Save stores a record, if the cache has room for it.
func (s *Store) Save(dir string, attr origin.Attr, record Record) {
	var fields journal.Fields
	record.fields(&fields)
	// Two records of one directory can have the same version, so the old one has to go. Two servers
	// could also each fill some chunks of it, which the checksum at the end shows.
	fields.Bytes = binary.LittleEndian.AppendUint32(fields.Bytes, crc32.ChecksumIEEE(fields.Bytes))
	s.Forget(dir)
	size := int64(len(fields.Bytes))
	_ = s.transfer(s.pathOf(dir), versionOf(attr, size), fields.Bytes, make([]byte, size))
}

// Forget drops a directory's record.
func (s *Store) Forget(dir string) { s.cache.Forget(s.pathOf(dir)) }

// transfer reads an entry into dest. What the cache lacks, it takes from content and keeps.
func (s *Store) transfer(path string, version cache.Version, content memory, dest []byte) error {
	reader := s.user.Open(path, version, content)
	defer reader.Close()
	return reader.ReadAt(dest, 0, func() error { return nil })
}

// memory is a [cache.Source]. An empty one has nothing to give.
type memory []byte

func (m memory) Read(off int64, size int, _ func() error) ([]byte, func(), error) {
	if off+int64(size) > int64(len(m)) {
		return nil, nil, io.ErrUnexpectedEOF
	}
	return m[off:][:size], func() {}, nil
}
