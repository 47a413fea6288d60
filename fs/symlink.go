package fs

import (
	"path"

	"github.com/hanwen/go-fuse/v2/fuse"

	"stagefs/internal/origin"
)

// Readlink asks the origin once for each node: a link cannot change, only be replaced.
func (h handler) Readlink(_ <-chan struct{}, in *fuse.InHeader) (target []byte, code fuse.Status) {
	code = h.serve(in, func(r request) (err error) {
		target, err = h.readlink(r.caller, r.node)
		return err
	})
	return target, code
}

func (m *Mount) readlink(c caller, n *node) (target []byte, err error) {
	if m.locked(func() { target = n.extras().target }); target != nil {
		return target, nil
	}
	err = m.onTarget(c, n, func(t origin.Target) (err error) {
		if target, err = m.origin.Readlink(c.Caller, t); err != nil {
			return err
		}
		leadsTo := string(target)
		if !path.IsAbs(leadsTo) {
			leadsTo = path.Join(path.Dir(m.absolute(t.Path)), leadsTo)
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
