package save

import (
	"errors"
	"fmt"
	"slices"
	"syscall"

	"golang.org/x/sys/unix"

	"stagefs/fs/internal/device"
	"stagefs/fs/internal/inode"
	"stagefs/fs/internal/openfile"
	"stagefs/fs/internal/request"
	"stagefs/internal/origin"
)

// CheckSource comes before a file gets an --atomic name by a rename or a link. Programs such as
// safetensors do that before they close the file, and then ignore what close says. So the file is
// afterSync first, and refused if a write to it has failed. The caller holds the name lock.
func (s *Table) CheckSource(c request.Caller, n *inode.Node, to inode.Dentry) error {
	if n == nil || !s.patterns.Match(to.Name) {
		return nil
	}
	err := s.syncSource(c, n)
	if errors.Is(err, syscall.EINTR) || errors.Is(err, errNotSynced) { // Nothing is lost, so a later try may succeed.
		return err
	}
	var replaces bool
	var path string
	s.lock.Do(func() {
		if err != nil {
			s.files.WriteFailedLocked(n, request.Errno(err))
		}
		err = s.files.WriteErrorLocked(n)
		replaces = to.Child() != nil
		path, _ = s.paths.AbsoluteNameLocked(to)
	})
	if err != nil {
		cause := fmt.Sprintf("a write to %q, which was to take its name, failed: %s", s.paths.Describe(n), causeOf(err))
		s.counts.ReportFailedSave(path, cause, replaces, "")
	}
	return s.Told(n, err)
}

// syncSource syncs what has been written to a file through this mount, whether or not it is still open.
func (s *Table) syncSource(c request.Caller, n *inode.Node) error {
	var writers []*openfile.Handle
	var unsynced bool
	s.lock.Do(func() {
		writers = s.files.OpenedWritersLocked(n)
		unsynced = openfile.IsUnsyncedLocked(n)
	})
	if mayBeMapped := slices.ContainsFunc(writers, (*openfile.Handle).Reads); mayBeMapped {
		s.files.DropPages(n, device.Fully) // This makes the kernel write the mapping's dirty pages.
	}
	if len(writers) > 0 || !unsynced {
		return s.syncWriters(c, writers)
	}
	// The file is closed, but Lustre's close writes nothing back, so it is opened again to be synced.
	opened, err := s.paths.OpenNode(c, n, unix.O_RDONLY, origin.Mode{})
	if errors.Is(err, syscall.EACCES) {
		opened, err = s.paths.OpenNode(c, n, unix.O_WRONLY, origin.Mode{})
	}
	// Its close has succeeded, which has to do if its mode allows no open. The rename finds out if it is gone.
	if errors.Is(err, syscall.EACCES) || origin.Missing(err) {
		return nil
	}
	if err != nil {
		return fmt.Errorf("%w: %w", errNotSynced, err)
	}
	defer opened.File.Close()
	return opened.File.SyncWrites(c.Origin(), false)
}
