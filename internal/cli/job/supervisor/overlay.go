package supervisor

import (
	"time"

	"golang.org/x/sys/unix"

	"stagefs/internal/service/mounts"
)

type overlayRequest struct {
	Point  string
	Layers mounts.Layers
}

// Overlay is mounts.Overlay in the supervisor's mount namespace, which must be its own. The lower
// layer must be served already.
func (s *Supervisor) Overlay(point string, layers mounts.Layers) error {
	return tell(s, overlayCall, overlayRequest{Point: point, Layers: layers})
}

func (s *server) mountOverlay(r overlayRequest) error {
	_ = unix.Stat(r.Layers.Lower, new(unix.Stat_t)) // Until then the kernel does not know the owner of its root.
	inode := inodeOf(r.Point)
	if err := mounts.Overlay(r.Point, r.Layers); err != nil {
		return err
	}
	s.points = append(s.points, r.Point)
	s.overlay = r.Point
	if table, err := mounts.Read(); err == nil {
		s.anchors.add(anchor{point: r.Point, device: table.Holder(r.Point).Device, inode: inode})
	}
	go func() {
		for range time.Tick(refreshPause) {
			mounts.RefreshOverlay(r.Point)
		}
	}()
	return nil
}
