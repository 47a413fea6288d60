package fs

import (
	"errors"
	"syscall"

	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"

	"stagefs/fs/internal/inode"
	"stagefs/fs/internal/openfile"
	"stagefs/fs/internal/request"
	"stagefs/fs/internal/save"
	"stagefs/internal/origin"
)

func (h *handler) Open(_ <-chan struct{}, in *fuse.OpenIn, out *fuse.OpenOut) fuse.Status {
	serve, open := h.serve, h.openReader
	if changesFile(in.Flags) {
		serve, open = h.serveChange, h.openWriter
	}
	return serve(&in.InHeader, func(r request.Request) (err error) {
		repeated, reply := h.files.Reopen(r)
		if repeated == nil {
			reply, err = open(r, in.Flags)
		}
		*out = openOut(reply)
		return err
	})
}

func changesFile(flags uint32) bool { return flags&(unix.O_ACCMODE|unix.O_TRUNC) != 0 }

func openOut(reply openfile.Reply) fuse.OpenOut {
	out := fuse.OpenOut{Fh: reply.Handle, BackingID: reply.Backing}
	if reply.Backing != 0 {
		out.OpenFlags |= fuse.FOPEN_PASSTHROUGH
	}
	if reply.KeepPages {
		out.OpenFlags |= fuse.FOPEN_KEEP_CACHE
	}
	if reply.Direct {
		out.OpenFlags |= fuse.FOPEN_DIRECT_IO
	}
	if reply.NoFlush {
		out.OpenFlags |= fuse.FOPEN_NOFLUSH
	}
	return out
}

func (h *handler) openReader(r request.Request, flags uint32) (openfile.Reply, error) {
	reply, err := h.files.OpenReader(r, flags, h.metadata.Validate)
	if err == nil {
		h.counts.Opens.Add(1)
	}
	return reply, err
}

// openWriter opens an existing file for writing, or to truncate it.
func (h *handler) openWriter(r request.Request, flags uint32) (reply openfile.Reply, err error) {
	lastTry := h.retries.IsLastTry(r)
	err = h.saves.PrepareOpen(r, flags, lastTry, func() (err error) {
		reply, err = h.openWithNameLock(r, flags, lastTry)
		return err
	})
	return reply, err
}

// writerTarget is what a writer is to open on the origin.
type writerTarget struct {
	at      inode.Dentry
	removed *origin.File // set if the file has no name, and is being opened through /proc
	newSave bool
}

func (h *handler) targetLocked(n *inode.Node, flags uint32) writerTarget {
	if n.Is(inode.Removed) {
		return writerTarget{at: n.Dentry(), removed: h.files.DescriptorLocked(n)}
	}
	return writerTarget{at: n.OriginDentry(), newSave: !n.HasTempName() && h.saves.Starts(n.Dentry().Name, flags)}
}

func (h *handler) openWithNameLock(r request.Request, flags uint32, lastTry bool) (reply openfile.Reply, err error) {
	n, open := r.Node, openfile.NewHandle(r, flags)
	var target writerTarget
	h.lock.Do(func() {
		if !n.Is(inode.Named) && !lastTry {
			err = h.retries.RefuseLocked(r)
			return
		}
		target = h.targetLocked(n, flags)
		h.files.AddLocked(open, n)
	})
	if err != nil {
		return reply, err
	}
	asOf := h.nodes.Now()
	opened, begun, err := h.openTarget(r, target, flags)
	if err == nil {
		h.files.GiveToKeeper(r.Caller, open, opened)
	}
	h.lock.Do(func() {
		if err == nil && begun == nil && !h.files.MayAttachLocked(open, opened.Attr) {
			h.lock.After(opened.File.Close)
			err = origin.ErrChanged
		}
		if err == nil {
			if flags&unix.O_TRUNC != 0 {
				asOf = h.nodes.Now()
			}
			reply = h.startWritingLocked(open, opened, asOf, begun)
			return
		}
		h.files.CloseLocked(open)
		if origin.Missing(err) && !lastTry {
			err = h.retries.RefuseLocked(r)
		} else if origin.Missing(err) && opened.File == nil && !errors.Is(err, save.ErrNodeInUse) {
			err = syscall.ENOENT
		}
	})
	if begun != nil {
		h.files.SourceFromWriter(r.Caller, n)
	}
	return reply, err
}

func (h *handler) openTarget(r request.Request, target writerTarget, flags uint32) (opened origin.Opened, begun *save.Save, err error) {
	if target.removed != nil {
		opened, err = h.origin.Open(r.Origin(), origin.Target{File: target.removed}, int(flags), origin.Mode{})
		return opened, nil, err
	}
	if target.newSave {
		opened, begun, err = h.saves.BeginReplacing(r, target.at, flags)
		if begun != nil || err != nil {
			return opened, begun, err
		}
	}
	opened, err = h.paths.Open(r.Caller, target.at, int(flags&^(unix.O_CREAT|unix.O_EXCL)), origin.Mode{})
	return opened, nil, err
}

// startWritingLocked gives a handle its file on the origin, which is a save's if one has been begun.
func (h *handler) startWritingLocked(open *openfile.Handle, opened origin.Opened, asOf inode.Instant, begun *save.Save) openfile.Reply {
	h.files.AttachLocked(open, opened, asOf)
	if begun != nil {
		h.saves.BeginLocked(open, begun)
	}
	if emptied := open.Flags()&(unix.O_TRUNC|unix.O_CREAT) != 0 && opened.Attr.Size == 0; emptied {
		h.files.EmptiedLocked(open)
		h.truncatedLocked(open.Node(), 0)
	}
	return h.files.AnswerWriterLocked(open)
}

// truncatedLocked books that a file has been given that size through the mount.
func (h *handler) truncatedLocked(n *inode.Node, size int64) {
	h.space.ShrunkLocked()
	h.files.TruncatedLocked(n, size)
	h.saves.TruncatedLocked(n, size)
}
