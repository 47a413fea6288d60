package fs

import (
	"bytes"

	"stagefs/cache"
	"stagefs/internal/origin"
)

// follow decides what becomes of an open file that has changed in place elsewhere. If all that
// we have of it is still there, its handles go on with the new version: it has only grown, say,
// or been touched. Otherwise they keep the old one, for as far as that is cached.
func (m *Mount) follow(c caller, n *node, attr origin.Attr, start instant) (followed bool, err error) {
	var f *file
	var content *cache.Reader
	var source *origin.File
	var old origin.Attr
	err = m.await(c, func() bool {
		if f = n.file; f != nil && f.comparing {
			return false
		}
		followed = m.learn(n, attr, start)
		if !followed && f != nil && f.backing == 0 && f.content != nil && n.attr.SameFile(attr) && (f.refused == nil || !f.refused.SameVersion(attr)) {
			content, source, old, f.comparing = f.content, m.sourceOf(n), n.attr, true
		}
		return true
	})
	if followed || err != nil {
		return followed, err
	}
	// A whole copy is of more use than a file that has been removed, or that may have been edited.
	if content != nil && (!content.Complete() || attr.Nlink > 0 && (attr.Size > old.Size || attr.Mtime == old.Mtime)) {
		followed, err = stillThere(c, content, source, old, attr)
	}
	m.locked(func() {
		if content != nil {
			f.comparing = false
		}
		switch {
		case err != nil:
		case !followed:
			if m.outdate(n); f != nil {
				f.refused = new(attr)
			}
		case n.attr.SameVersion(old):
			m.accept(n, attr, start)
			m.background(func() { m.device.DropPages(n.id, 0) })
		}
	})
	return followed, err
}

// stillThere compares the cached chunks with the origin. If only the ctime has moved, one will do.
func stillThere(c caller, content *cache.Reader, source *origin.File, old, now origin.Attr) (bool, error) {
	for off, chunk := range content.Present() {
		if chunk == nil || now.Size < old.Size {
			return false, nil
		}
		data, err := source.Read(c.Caller, off, len(chunk), origin.AsKnown)
		if err != nil {
			return false, err
		}
		same := bytes.Equal(data.Bytes, chunk)
		if data.Free(); !same || now.Size == old.Size && now.Mtime == old.Mtime {
			return same, nil
		}
	}
	return true, nil
}
