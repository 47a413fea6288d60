package trace

import (
	"path"
	"slices"
)

const (
	// A file counts as streamed from this many chunks, if at most one in chunksForEachSeek followed a seek.
	// Programs look at a header or an index before they stream.
	streamedChunks    = 4
	chunksForEachSeek = 8
	// The kernel reads ahead with several requests, so chunks this far apart are still in order.
	nearChunks = 2
)

// WithoutInput leaves out what was probably one task's own input, since the next task has another.
// That is the files with one of those names, and large files that were read in order.
// Reading ahead fetches such a file as fast as a replay would.
func WithoutInput(entries []Entry, names []string) []Entry {
	files := map[string]reading{}
	for _, entry := range entries {
		if entry.Kind == Read {
			files[entry.Path] = files[entry.Path].then(entry.Chunk)
		}
	}
	named := map[string]bool{}
	for _, name := range names {
		named[name] = true
	}
	return slices.DeleteFunc(entries, func(entry Entry) bool {
		return entry.Kind == Read && (named[path.Base(entry.Path)] || files[entry.Path].isStream())
	})
}

// reading is how a file's chunks were read.
type reading struct{ chunks, seeks, last int64 }

func (r reading) then(chunk int64) reading {
	if chunk > r.last+nearChunks || chunk < r.last-nearChunks {
		r.seeks++
	}
	r.chunks++
	r.last = chunk
	return r
}

func (r reading) isStream() bool {
	return r.chunks >= streamedChunks && r.seeks <= r.chunks/chunksForEachSeek
}
