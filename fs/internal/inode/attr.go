package inode

import "stagefs/internal/origin"

// maxCommon bounds the table's list of common attributes. Nodes keep theirs when it starts anew.
const maxCommon = 1024

// packedAttr is an [origin.Attr] that shares a third of its bytes with other nodes. The zero value
// stands for no attributes.
type packedAttr struct {
	ino                 uint64
	size, blocks        int64
	atime, mtime, ctime int64
	common              *commonAttr // never changes
}

// commonAttr is what most files of a dataset have alike.
type commonAttr struct {
	mode, groupEntry           uint16
	nlink, uid, gid, dev, rdev uint32
}

func (p *packedAttr) unpack() origin.Attr {
	c := p.common
	if c == nil {
		return origin.Attr{}
	}
	return origin.Attr{
		Ino: p.ino, Size: p.size, Blocks: p.blocks, Atime: p.atime, Mtime: p.mtime, Ctime: p.ctime,
		Mode: c.mode, GroupEntry: c.groupEntry, Nlink: c.nlink, UID: c.uid, GID: c.gid, Dev: c.dev, Rdev: c.rdev,
	}
}

// attrPacker remembers the common attributes that it has lately seen.
type attrPacker map[commonAttr]*commonAttr

func (seen attrPacker) pack(a origin.Attr) packedAttr {
	wanted := commonAttr{a.Mode, a.GroupEntry, a.Nlink, a.UID, a.GID, a.Dev, a.Rdev}
	common := seen[wanted]
	if common == nil {
		if len(seen) == maxCommon {
			clear(seen)
		}
		common = new(wanted)
		seen[wanted] = common
	}
	return packedAttr{a.Ino, a.Size, a.Blocks, a.Atime, a.Mtime, a.Ctime, common}
}
