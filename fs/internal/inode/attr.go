package inode

import "stagefs/internal/origin"

// maxCommon bounds the table's list of common attributes. Nodes keep theirs when it starts anew.
const maxCommon = 1024

// packedAttr is an [origin.Attr] that shares nearly half of its bytes with other nodes. The zero
// value stands for no attributes.
type packedAttr struct {
	ino                 uint64
	atime, mtime, ctime int64
	sizeLow, blocksLow  uint32
	rest                *rest
}

// rest is the part of a node that is the same for most files of a dataset, which share one. It is
// therefore never changed, only replaced.
type rest struct {
	commonAttr
	extra *extra // a node that has one shares nothing
}

type commonAttr struct {
	mode, groupEntry           uint16
	nlink, uid, gid, dev, rdev uint32
	sizeHigh, blocksHigh       int32
}

func (p *packedAttr) unpack() origin.Attr {
	c := p.rest
	if c == nil {
		return origin.Attr{}
	}
	return origin.Attr{
		Ino: p.ino, Atime: p.atime, Mtime: p.mtime, Ctime: p.ctime,
		Size:   int64(c.sizeHigh)<<32 | int64(p.sizeLow),
		Blocks: int64(c.blocksHigh)<<32 | int64(p.blocksLow),
		Mode:   c.mode, GroupEntry: c.groupEntry, Nlink: c.nlink, UID: c.uid, GID: c.gid, Dev: c.dev, Rdev: c.rdev,
	}
}

// attrPacker remembers the common attributes that it has lately seen.
type attrPacker map[commonAttr]*rest

// store gives a node those attributes.
func (seen attrPacker) store(n *Node, a origin.Attr) {
	common := commonAttr{a.Mode, a.GroupEntry, a.Nlink, a.UID, a.GID, a.Dev, a.Rdev, int32(a.Size >> 32), int32(a.Blocks >> 32)}
	n.attr = packedAttr{a.Ino, a.Atime, a.Mtime, a.Ctime, uint32(a.Size), uint32(a.Blocks), seen.restFor(common, n.extra())}
}

func (seen attrPacker) restFor(common commonAttr, own *extra) *rest {
	if own != nil {
		return &rest{common, own}
	}
	if seen[common] == nil {
		if len(seen) == maxCommon {
			clear(seen)
		}
		seen[common] = &rest{commonAttr: common}
	}
	return seen[common]
}

// extra is nil for most nodes.
func (n *Node) extra() *extra {
	if n.attr.rest == nil {
		return nil
	}
	return n.attr.rest.extra
}

func (n *Node) setExtra(own *extra) {
	replaced := &rest{extra: own}
	if n.attr.rest != nil {
		replaced.commonAttr = n.attr.rest.commonAttr
	}
	n.attr.rest = replaced
}
