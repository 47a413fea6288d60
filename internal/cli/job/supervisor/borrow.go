package supervisor

import "stagefs/internal/service/mounts"

type borrowRequest struct {
	Source, Point string
	ReadOnly      bool
}

// Borrow shows a part of another process's stagefs mount on point. It is for a supervisor with
// a mount namespace of its own, and ends with that.
func (s *Supervisor) Borrow(source, point string, readOnly bool) error {
	return tell(s, borrowCall, borrowRequest{Source: source, Point: point, ReadOnly: readOnly})
}

func (s *server) borrow(r borrowRequest) error {
	if r.ReadOnly {
		return s.bindAnchored(mounts.BindReadOnly, r.Source, r.Point)
	}
	return s.bindAnchored(mounts.Cover, r.Source, r.Point)
}
