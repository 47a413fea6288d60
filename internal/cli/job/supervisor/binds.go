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

// File is a file's path and bytes.
type File struct {
	Path string
	Data []byte
}

type copiesRequest struct {
	Workplace string
	Files     []File
}

// CoverWithCopies puts a read-only copy that the user owns over each file, in the supervisor's own
// mount namespace. The copies live in memory, and end with that. workplace is an empty directory.
func (s *Supervisor) CoverWithCopies(workplace string, files []File) error {
	return tell(s, copiesCall, copiesRequest{Workplace: workplace, Files: files})
}

func (s *server) coverWithCopies(r copiesRequest) error {
	s.binds = append(s.binds, r.Workplace)
	const flags = unix.MS_NOSUID | unix.MS_NODEV
	if err := unix.Mount("stagefs-copies", r.Workplace, "tmpfs", flags, "mode=700"); err != nil {
		return fmt.Errorf("mount a tmpfs for copies: %w", err)
	}
	var failures []error
	for i, file := range r.Files {
		path := fmt.Sprint(r.Workplace, "/", i)
		err := os.WriteFile(path, file.Data, 0o444)
		if err == nil {
			err = mounts.Bind(path, file.Path)
		}
		failures = append(failures, err)
	}
	failures = append(failures, unix.Mount("", r.Workplace, "", unix.MS_REMOUNT|unix.MS_RDONLY|flags, ""))
	return errors.Join(failures...)
}
