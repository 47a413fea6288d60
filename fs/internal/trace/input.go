package trace

import (
	"path"
	"slices"
)

// streamedChunks is how many chunks of a file have to be read in order for it to count as input.
const streamedChunks = 4

// WithoutInput leaves out what was probably one task's own input, since the next task has another.
// That is the files with one of those names, and large files that were read in order from their start.
// Reading ahead fetches such a file as fast as a replay would.
func WithoutInput(entries []Entry, names []string) []Entry {
	const outOfOrder = -1
	streamed := map[string]int64{} // how many chunks of each file were read in order
	for _, entry := range entries {
		switch {
		case entry.Kind != Read:
		case entry.Chunk == streamed[entry.Path]:
			streamed[entry.Path]++
		default:
			streamed[entry.Path] = outOfOrder
		}
	}
	named := map[string]bool{}
	for _, name := range names {
		named[name] = true
	}
	return slices.DeleteFunc(entries, func(entry Entry) bool {
		return entry.Kind == Read && (named[path.Base(entry.Path)] || streamed[entry.Path] >= streamedChunks)
	})
}
