package supervisor

import (
	"errors"
	"fmt"
	"os"

	"golang.org/x/sys/unix"

	"stagefs/internal/rpc"
	"stagefs/internal/service/mounts"
	"stagefs/internal/sys/descriptor"
)

type treeRequest struct {
	Source, Point string
	Keep          []string
}

// BindTree shows a directory read-only on point, in the supervisor's own mount namespace. The paths
// to keep lie below point, and go on showing what they show now.
func (s *Supervisor) BindTree(source, point string, keep []string) error {
	return tell(s, treeCall, treeRequest{Source: source, Point: point, Keep: keep})
}

// TryBind tells whether BindTree is allowed.
func (s *Supervisor) TryBind() error {
	return tell(s, tryBindCall, rpc.Empty{})
}

func (s *server) tryBind(rpc.Empty) error { return mounts.TryBind() }

func (s *server) bindTree(r treeRequest) error {
	var kept []*os.File
	for _, path := range r.Keep {
		file, err := os.OpenFile(path, unix.O_PATH, 0)
		if err != nil {
			return err
		}
		defer file.Close()
		kept = append(kept, file)
	}
	err := s.bindAnchored(mounts.BindReadOnly, r.Source, r.Point)
	if errors.Is(err, mounts.ErrNoPoint) {
		return fmt.Errorf("the tree or origin around %q has no such directory. Add one there, or show the files elsewhere", r.Point)
	}
	if err != nil {
		return err
	}
	s.binds = append(s.binds, r.Point)
	for _, file := range kept {
		err := s.bindAnchored(mounts.Cover, descriptor.Path(int(file.Fd())), file.Name())
		if errors.Is(err, mounts.ErrNoPoint) {
			return fmt.Errorf("it would hide the origin %q, because it has nothing of that name. Add that to it, or show its files elsewhere", file.Name())
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// bindAnchored also has the bind put back if the kernel drops it. An archive's files would be gone otherwise.
func (s *server) bindAnchored(bind func(source, point string) error, source, point string) error {
	var under unix.Stat_t
	_ = unix.Stat(point, &under)
	if err := bind(source, point); err != nil {
		return err
	}
	table, err := mounts.Read()
	if err == nil && under.Mode&unix.S_IFMT == unix.S_IFDIR {
		s.anchors.add(anchor{point: point, device: table.Holder(point).Device, inode: under.Ino, bound: true})
	}
	return err
}
