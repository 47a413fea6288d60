package save

import (
	"errors"
	"slices"
	"syscall"

	"golang.org/x/sys/unix"

	"stagefs/fs/internal/inode"
	"stagefs/fs/internal/openfile"
	"stagefs/fs/internal/request"
	"stagefs/internal/origin"
)

// PrepareOpen comes before a request's file is opened to be changed, and takes the node's name lock
// for open, which does that. A save that the new handle cannot join is ended first.
func (s *Table) PrepareOpen(r request.Request, flags uint32, lastTry bool, open func() error) error {
	n, truncating := r.Node, flags&unix.O_TRUNC != 0
	var atomic, inUse bool
	s.lock.Do(func() {
		atomic = s.patterns.Match(n.Dentry().Name) && !n.Is(inode.Removed)
		inUse = s.isInUseLocked(n)
	})
	if atomic && inUse && truncating {
		s.AwaitCloses(EndPatience) // The last writer or lock may only be waiting for its RELEASE.
	}
	return s.paths.WithNameLock(r.Caller, n, func() (err error) {
		switch {
		case !atomic:
		case !truncating:
			err = s.shareFile(r.Caller, n, forName)
		case s.wasTakenOver(r.Caller, n):
			err = s.shareFile(r.Caller, n, forTruncation)
		case !lastTry:
			err = s.leaveLeftOvers(r)
		}
		if err != nil {
			return err
		}
		err = open()
		// Another mount can take the temporary file over at any moment, and the kernel will not ask again.
		wasOvertaken := lastTry && origin.Missing(err) && s.wasTakenOver(r.Caller, n)
		if !wasOvertaken {
			return err
		}
		if err := s.shareFile(r.Caller, n, forTruncation); err != nil {
			return err
		}
		return open()
	})
}

func (s *Table) isInUseLocked(n *inode.Node) bool {
	return len(s.files.WritersLocked(n)) > 0 || s.locks.AnyLocked(n.ID())
}

// wasTakenOver reports whether a node has a save that another mount has ended.
func (s *Table) wasTakenOver(c request.Caller, n *inode.Node) bool {
	temp, saving := s.tempFileOf(n)
	return saving && !s.leadsTo(c, temp.at, temp.ino)
}

// shareFile ends any save of a file that is about to get a writer which cannot join that save.
func (s *Table) shareFile(c request.Caller, n *inode.Node, why occasion) error {
	var at inode.Dentry
	var inUse bool
	s.lock.Do(func() { at, inUse = n.Dentry(), s.isInUseLocked(n) })
	if !inUse {
		s.PublishForeign(c, at)
		return nil
	}
	// If that save fails, this open gets the old file.
	if err := s.end(c, n, why); errors.Is(err, syscall.EINTR) {
		return err
	}
	return nil
}

// leaveLeftOvers has a save begin on a new node if its file's only writers are left over from the last
// save, as a worker's are that was forked during it. They keep the file that they have.
func (s *Table) leaveLeftOvers(r request.Request) (err error) {
	n := r.Node
	s.lock.Do(func() {
		if !s.isInUseLocked(n) || s.locks.AnyLocked(n.ID()) || n.Attr().Nlink > 1 {
			return
		}
		if !slices.ContainsFunc(s.files.WritersLocked(n), func(h *openfile.Handle) bool { return !h.IsLeftOverLocked() }) {
			err = s.retries.RefuseLocked(r)
		}
	})
	if err != nil {
		s.files.PinSource(r.Caller, n)
	}
	return err
}
