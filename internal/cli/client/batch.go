package client

import (
	"iter"

	"stagefs/internal/service/control"
)

// batches cuts paths into runs that fit in a message, and says whether more follow each.
func batches(paths []control.Path) iter.Seq2[[]control.Path, bool] {
	const worstEscape, overhead = len(`\u0000`), 16
	const otherFields = 1024 // bytes of the message besides its paths
	return func(yield func([]control.Path, bool) bool) {
		start, size := 0, 0
		for i, path := range paths {
			cost := worstEscape*len(path) + overhead
			size += cost
			if size > control.MaxMessage-otherFields && i > start {
				if !yield(paths[start:i], true) {
					return
				}
				start, size = i, cost
			}
		}
		yield(paths[start:], false)
	}
}

// add counts the answer to one batch, which may have no tally.
func add(sum *control.Tally, part *control.Tally) {
	if part != nil {
		sum.Files += part.Files
		sum.Bytes += part.Bytes
		sum.Skipped += part.Skipped
		sum.Failed += part.Failed
	}
}
