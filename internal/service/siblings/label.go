package siblings

import (
	"fmt"
	"strings"

	"golang.org/x/sys/unix"

	"stagefs/internal/service/control"
	"stagefs/internal/treedir"
)

// labelFormat is the name of an extended attribute. The figures are in the name because anyone may list
// the attributes of a directory, while reading a value takes the right to read the directory.
const labelFormat = "user.stagefs.%d.%d.%d"

// mostInLabel keeps a sum of false labels from overflowing.
const mostInLabel = 1 << 46

// label is what a cache tells the others.
type label struct {
	size     treedir.Size // of its copies and trees
	promised int64        // the unused bytes of its soft scratches
}

// readLabels finds several names only while one is being replaced.
func readLabels(dir string) (names []string, last label) {
	list := make([]byte, 4096)
	length, _ := unix.Llistxattr(dir, list)
	for name := range strings.SplitSeq(string(list[:max(length, 0)]), "\x00") {
		var bytes, files, promised uint64
		if _, err := fmt.Sscanf(name, labelFormat, &bytes, &files, &promised); err == nil {
			names = append(names, name)
			last.size = treedir.Size{Bytes: int64(min(bytes, mostInLabel)), Files: int64(min(files, mostInLabel))}
			last.promised = int64(min(promised, mostInLabel))
		}
	}
	return names, last
}

// Publish labels our own cache. A disk without extended attributes takes no label.
func (d *Disk) Publish(size treedir.Size, promised int64) {
	name := fmt.Sprintf(labelFormat, size.Bytes, size.Files, promised)
	earlier, _ := readLabels(d.own)
	_ = unix.Lsetxattr(d.own, name, nil, unix.XATTR_CREATE)
	for _, old := range earlier {
		if old != name {
			_ = unix.Lremovexattr(d.own, old)
		}
	}
}

// Others returns what the siblings hold, and the bytes that root has promised to running jobs.
func (d *Disk) Others() (held treedir.Size, promised int64) {
	for _, c := range beside(d.own) {
		held = held.Plus(c.size)
		if c.UID == 0 && c.promised > 0 && hasDaemon(c.Dir) { // A label outlasts a kill or a reboot.
			promised += c.promised
		}
	}
	return held, promised
}

func hasDaemon(dir string) bool {
	sockets, _ := control.CacheAddress(dir).Names()
	return len(sockets) > 0
}
