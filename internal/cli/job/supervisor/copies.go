package supervisor

import (
	"errors"
	"fmt"
	"os"

	"golang.org/x/sys/unix"

	"stagefs/internal/service/mounts"
)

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
