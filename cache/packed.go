package cache

import (
	"hash/maphash"

	"stagefs/cache/internal/store"
)

// packed is an entry for a whole copy of one chunk that nothing has open. A dataset may have
// millions, so it takes 48 bytes and has a hash in place of its name. Two names with one hash
// would only hide each other's copy, since a copy is used only for its own inode and times.
type packed struct {
	nameHash     uint64
	id           uint64
	inode        uint64
	mtime, ctime int64
	sum          uint32
	bits         uint32
}

// The parts of packed.bits.
const (
	sizeMask     = 1<<21 - 1
	confirmedBit = 1 << 21
	guessedBit   = 1 << 22
	usedBit      = 1 << 23
)

var nameSeed = maphash.MakeSeed()

func hashName(name string) uint64 { return maphash.String(nameSeed, name) }

type byNameHash struct{}

func (byNameHash) Key(p *packed) uint64 { return p.nameHash }

func (p *packed) version() store.Version {
	return store.Version{Inode: p.inode, Size: int64(p.bits & sizeMask), Mtime: p.mtime, Ctime: p.ctime}
}

// packLocked puts an entry into its small form if it can. The caller must not use e afterwards,
// except that the outbox may still report it.
func (v *view) packLocked(e *entry) {
	fits := e.Whole() && e.Version.Chunks() == 1 && !e.Unsummed()
	if !fits || e.use != nil || e.dropped {
		return
	}
	p := &packed{
		nameHash: hashName(e.name), id: e.ID, inode: e.Version.Inode, mtime: e.Version.Mtime, ctime: e.Version.Ctime,
		sum: e.Sum(0), bits: uint32(e.Version.Size),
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
	e.dir.packed.Delete(p.nameHash)
	e.dir.packed.Add(p)
}

// unpackLocked turns a name's packed entry, if it has one, into an ordinary one.
func (v *view) unpackLocked(d *directory, name string) *entry {
	p := d.packed.Get(hashName(name))
	if p == nil {
		return nil
	}
	d.packed.Delete(p.nameHash)
	e := d.add(name, store.Copy{ID: p.id, Version: p.version()})
	e.Add(0, p.sum)
	e.used = p.bits&usedBit != 0
	e.confirmed = p.bits&confirmedBit != 0
	e.guessed = p.bits&guessedBit != 0
	return e
}
