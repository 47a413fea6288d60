package cache

import (
	"hash/maphash"

	"stagefs/cache/internal/store"
)

// packed is an entry for a small copy that nothing has open. A dataset may have millions, so it takes
// 32 bytes, with hashes in place of its name and of a part of its version. Two names with one hash
// only displace each other's copy, since a copy is used for its own version alone. The zero value is none.
type packed struct {
	bits     uint64
	id       uint64
	ctime    int64
	fileHash fileHash
	sum      uint32
}

// The parts of packed.bits. The rest are the hash of the name.
const (
	sizeMask     = 1<<21 - 1
	confirmedBit = 1 << 21
	guessedBit   = 1 << 22
	usedBit      = 1 << 23
	nameMask     = ^uint64(1<<24 - 1)
)

var hashSeed = maphash.MakeSeed()

func hashName(name string) uint64 { return maphash.String(hashSeed, name) & nameMask }

// fileHash stands for a version's inode and mtime, and is never zero. It matters only between
// versions with the same size and ctime, which an origin with exact times does not have.
type fileHash uint32

func hashFile(v store.Version) fileHash {
	return max(1, fileHash(maphash.Comparable(hashSeed, [2]uint64{v.Inode, uint64(v.Mtime)})))
}

type byNameHash struct{}

func (byNameHash) Key(p packed) uint64 { return p.nameHash() }

func (p packed) nameHash() uint64 { return p.bits & nameMask }

func (p packed) size() int64 { return int64(p.bits & sizeMask) }

func (p packed) isOf(v store.Version) bool {
	return p.id != 0 && p.size() == v.Size && p.ctime == v.Ctime && p.fileHash == hashFile(v)
}

// isOf reports whether the entry is one of that version.
func (e *entry) isOf(v store.Version) bool {
	if e.fileHash == 0 {
		return e.Version == v
	}
	return e.Version.Size == v.Size && e.Version.Ctime == v.Ctime && e.fileHash == hashFile(v)
}

// packLocked puts an entry into its small form if it can. The caller must not use e afterwards,
// except that the outbox may still report it.
func (v *view) packLocked(e *entry) {
	if !e.IsSmall() || e.use != nil || e.dropped {
		return
	}
	p := packed{bits: hashName(e.name) | uint64(e.Version.Size), id: e.ID, ctime: e.Version.Ctime, fileHash: e.fileHash, sum: e.Sum(0)}
	if p.fileHash == 0 {
		p.fileHash = hashFile(e.Version)
	}
	if e.confirmed {
		p.bits |= confirmedBit
	}
	if e.used {
		p.bits |= usedBit
	}
	if e.guessed {
		p.bits |= guessedBit
	}
	v.dropLocked(e)
	e.dir.packed.Put(p)
}

// unpackLocked turns a name's packed entry, if it has one, into an ordinary one.
func (v *view) unpackLocked(d *directory, name string) *entry {
	p := d.packed.Get(hashName(name))
	if p.id == 0 {
		return nil
	}
	d.packed.Delete(p.nameHash())
	e := d.add(name, store.SmallCopy(p.id, store.Version{Size: p.size(), Ctime: p.ctime}, p.sum))
	e.fileHash = p.fileHash
	e.used = p.bits&usedBit != 0
	e.confirmed = p.bits&confirmedBit != 0
	e.guessed = p.bits&guessedBit != 0
	return e
}
