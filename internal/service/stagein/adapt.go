package stagein

import (
	"cmp"
	"path/filepath"
	"sync"

	"golang.org/x/sys/unix"

	"stagefs/internal/sys/diskfile"
)

const writeBits = 0o222

// adapt readies a tree for its form. It leaves alone what was adapted in an earlier generation.
func adapt(top string, r Request) error {
	if r.Form == InPlace {
		return nil
	}
	var relinking sync.Mutex // one directory may come in several batches
	return walkLocal(top, func(names []localName) error {
		for i := range names {
			var err error
			switch n := &names[i]; {
			case n.kind() == unix.S_IFLNK:
				relinking.Lock()
				err = r.User.Act(func() error { return relink(n, r.At) })
				relinking.Unlock()
			case r.Form == Linked && n.stat.Mode&writeBits != 0:
				err = unix.Fchmodat(n.dir, n.name, n.stat.Mode&^unix.S_IFMT&^writeBits, 0)
			}
			if err != nil {
				return about(names[i].path, err)
			}
		}
		return nil
	})
}

// relink makes a relative link that leaves the tree lead where it would from the directory at.
func relink(link *localName, at string) error {
	buffer := make([]byte, unix.PathMax)
	length, err := unix.Readlinkat(link.dir, link.name, buffer)
	if err != nil {
		return err
	}
	target := string(buffer[:length])
	holder := filepath.Dir(link.path)
	if filepath.IsAbs(target) || filepath.IsLocal(filepath.Join(holder, target)) {
		return nil
	}
	target = filepath.Join(at, holder, target)
	if fromTop, _ := filepath.Rel(at, target); filepath.IsLocal(fromTop) { // It comes back in.
		target, _ = filepath.Rel(holder, fromTop)
	}

	var parent unix.Stat_t
	if err := unix.Fstat(link.dir, &parent); err != nil {
		return err
	}
	return cmp.Or(
		unix.Fchmod(link.dir, privateDirectory),
		unix.Unlinkat(link.dir, link.name, 0),
		unix.Symlinkat(target, link.dir, link.name),
		diskfile.SetMtime(link.dir, link.name, link.stat.Mtim),
		diskfile.SetMtime(link.dir, ".", parent.Mtim),
		unix.Fchmod(link.dir, parent.Mode&^unix.S_IFMT),
	)
}
