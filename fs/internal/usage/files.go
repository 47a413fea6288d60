package usage

import "stagefs/internal/service/control"

const (
	// smallFile is what a client fetches with one call.
	smallFile = 128 << 10
	// maxFiles bounds the memory for large files. Past it they are forgotten, which only makes the estimate coarser.
	maxFiles = 1 << 14
)

// files works out what the reads of files would have cost on the bare origin.
//
// A read that the kernel answers from the mount's pages never reaches the server. Most clients would
// have answered it from theirs. One that drops its pages at every open would not, so there an open
// is charged in advance for as much as the file's earlier opens have read.
type files struct {
	dropsPages bool
	large      map[uint64]*largeFile
}

type largeFile struct {
	next    int64 // where the last read ended
	read    int64 // since the last open
	charged int64 // at that open
}

// File is a regular file of the mount.
type File struct {
	ID   uint64
	Size int64
}

// opened is the cost of an open. The reads that follow one with passthrough are not seen at all.
func (f *files) opened(file File, passthrough bool) control.Work {
	const open, read = 1, 1
	switch {
	case passthrough, f.dropsPages && file.Size <= smallFile:
		return control.Work{Trips: open + min(read, file.Size), Bytes: file.Size}
	case !f.dropsPages:
		return control.Work{Trips: open}
	}
	large := f.find(file)
	*large = largeFile{charged: min(file.Size, max(large.charged, large.read))}
	return control.Work{Trips: open, Bytes: large.charged}
}

func (f *files) read(file File, offset, size int64) (work control.Work) {
	size = max(0, min(size, file.Size-offset))
	if file.Size <= smallFile {
		if f.dropsPages {
			return work
		}
		return control.Work{Trips: 1, Bytes: size}
	}
	large := f.find(file)
	if seeks := offset != large.next || offset == 0; seeks {
		work.Trips = 1
	}
	large.next = offset + size
	large.read += size
	work.Bytes = max(0, min(size, large.read-large.charged))
	return work
}

func (f *files) find(file File) *largeFile {
	if f.large == nil || len(f.large) > maxFiles {
		f.large = map[uint64]*largeFile{}
	}
	if f.large[file.ID] == nil {
		f.large[file.ID] = &largeFile{}
	}
	return f.large[file.ID]
}
