package stageout

import (
	"context"
	"encoding/binary"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"stagefs/internal/origin"
	"stagefs/internal/publish"
)

// defaultACLOf returns a default ACL that gives new files the modes that a directory's own does, or nil.
// It names nobody, since a user namespace could not show those ids.
func (r remote) defaultACLOf(dir string) []byte {
	const (
		headerSize, entrySize     = 4, 8
		owner, group, mask, other = 0x01, 0x04, 0x10, 0x20
		largest                   = headerSize + 1024*entrySize
	)
	acl := make([]byte, largest)
	size, err := r.Origin.GetXattr(r.Caller, named(dir), defaultACL, acl)
	if err != nil || size <= headerSize {
		return nil
	}
	entries := map[uint16][]byte{}
	for at := headerSize; at+entrySize <= size; at += entrySize {
		entries[binary.LittleEndian.Uint16(acl[at:])] = acl[at : at+entrySize]
	}
	if entries[mask] != nil { // The group's bits of a mode are the mask, if there is one.
		entries[group] = entries[mask]
		binary.LittleEndian.PutUint16(entries[group], group)
	}
	return slices.Concat(acl[:headerSize], entries[owner], entries[group], entries[other])
}

// imitateRights gives the empty layer the mode and the default ACLs of the destination, before the job can
// see it. An overlay would copy a directory up without its ACL, so those that have one are made now.
// In one that the search does not reach in time, files keep to the job's umask.
func (d *delivering) imitateRights(ctx context.Context, r remote) error {
	ctx, cancel := context.WithTimeout(ctx, aclLimit)
	defer cancel()
	search := newRemote(ctx, r.Origin, r.meter)
	top, err := r.stat(".")
	if err != nil {
		return err
	}
	if err := d.imitate(".", top, r.defaultACLOf(".")); err != nil {
		return err
	}
	if _, err := unix.Lgetxattr(d.layer.Files, defaultACL, nil); err != nil || !d.overlay {
		return nil //nolint:nilerr // Most destinations have no default ACL, and are not searched.
	}
	for level := []string{"."}; len(level) > 0; {
		level = d.imitateChildren(search, level)
	}
	return nil
}

func (d *delivering) imitateChildren(r remote, dirs []string) (made []string) {
	var mu sync.Mutex
	var found []string
	_ = inParallel(dirs, func(dir string) error {
		if r.goOn() != nil {
			return nil
		}
		entries, _ := r.Origin.List(r.Caller, origin.At(dir))
		mu.Lock()
		defer mu.Unlock()
		for _, entry := range entries {
			if entry.Kind == unix.S_IFDIR && !publish.IsTemporary(entry.Name) {
				found = append(found, filepath.Join(dir, entry.Name))
			}
		}
		return nil
	})
	_ = inParallel(found, func(dir string) error {
		attr, _ := r.stat(dir)
		isOwn := attr.IsDir() && int(attr.UID) == os.Geteuid() && attr.Mode&unix.S_IRWXU == unix.S_IRWXU
		if !isOwn {
			return nil
		}
		if acl := r.defaultACLOf(dir); acl != nil && d.imitate(dir, attr, acl) == nil {
			mu.Lock()
			defer mu.Unlock()
			made = append(made, dir)
		}
		return nil
	})
	for _, dir := range dirs { // Making its children has moved its time.
		known, _ := d.record.get(dir)
		_ = os.Chtimes(filepath.Join(d.layer.Files, dir), time.Time{}, time.Unix(0, known.there.Mtime))
	}
	return made
}

func (d *delivering) imitate(dir string, attr origin.Attr, acl []byte) error {
	path := filepath.Join(d.layer.Files, dir)
	if err := os.MkdirAll(path, unix.S_IRWXU); err != nil {
		return err
	}
	if err := unix.Chmod(path, d.shownMode(attr)|unix.S_IRWXU); err != nil {
		return err
	}
	_ = unix.Removexattr(path, defaultACL)
	if acl != nil {
		_ = unix.Setxattr(path, defaultACL, acl, 0) // On a disk without ACLs, the umask applies.
	}
	local, err := versionAt(unix.AT_FDCWD, path)
	d.record.set(dir, delivery{local: local, there: attr})
	return err
}
