package fs

import (
	"github.com/hanwen/go-fuse/v2/fuse"

	"stagefs/fs/internal/openfile"
	"stagefs/fs/internal/request"
)

func readOf(in *fuse.ReadIn, dest []byte) openfile.Read {
	return openfile.Read{Handle: in.Fh, Thread: in.Pid, Offset: int64(in.Offset), Dest: dest}
}

func (h *handler) Read(_ <-chan struct{}, in *fuse.ReadIn, buf []byte) (result fuse.ReadResult, code fuse.Status) {
	code = h.serve(&in.InHeader, func(r request.Request) error {
		size, err := h.files.Read(r.Caller, r.Node, readOf(in, buf))
		if err == nil {
			result = fuse.ReadResultData(buf[:size])
		}
		return err
	})
	return result, code
}

func (h *handler) Lseek(_ <-chan struct{}, in *fuse.LseekIn, out *fuse.LseekOut) fuse.Status {
	return h.serve(&in.InHeader, func(r request.Request) error {
		if err := h.metadata.Refresh(r.Caller, r.Node); err != nil {
			return err
		}
		found, err := h.files.FindRegion(r.Caller, r.Node, int64(in.Offset), int(in.Whence))
		out.Offset = uint64(found)
		return err
	})
}
