package fs

import (
	"path"

	"github.com/hanwen/go-fuse/v2/fuse"

	"stagefs/internal/origin"
)

// Readlink asks the origin once for each node: a link cannot change, only be replaced.
func (h handler) Readlink(_ <-chan struct{}, in *fuse.InHeader) (target []byte, code fuse.Status) {
	code = h.serve(in, func(r request) (err error) {
		last := h.secondTry(r)
		if target, err = h.readlink(r.caller, r.node); missing(err) && !last {
			h.locked(func() { err = h.refuse(r) })
		}
		return err
	})
	return target, code
}

func (m *Mount) readlink(c caller, n *node) (target []byte, err error) {
	var at link
	if m.locked(func() { target, at = n.extras().target, n.link }); target != nil {
		return target, nil
	}
	// If it has just been replaced, the link that has its name now is as good an answer.
	err = m.at(c, at, func(where string) (err error) {
		if target, err = m.origin.Readlink(c.Caller, origin.Target{Path: where}); err != nil {
			return err
		}
		leadsTo := string(target)
		if !path.IsAbs(leadsTo) {
			leadsTo = path.Join(path.Dir(m.absolute(where)), leadsTo)
		}
		if m.config.Scratch == nil && !m.config.Group.covers(path.Clean(leadsTo)) {
			m.counts.escapingLinks.Add(1)
		}
		return nil
	})
	if err == nil {
		m.locked(func() { n.extra.target = append([]byte(nil), target...) })
	}
	return target, err
}
