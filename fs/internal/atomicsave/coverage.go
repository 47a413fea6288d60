package atomicsave

import (
	"slices"
	"sort"
)

// maxIslands bounds the memory of a save that is written all over. Ranges past it are not noted,
// so the file may seem to have gaps, which only matters beside a rival save.
const maxIslands = 4096

// coverage is which bytes of a file have been written.
type coverage struct {
	size    int64
	prefix  int64    // all before this is written
	islands []extent // later ranges, in order, none touching another
}

type extent struct{ start, end int64 }

func (c *coverage) hasGaps() bool { return c.prefix < c.size }

func (c *coverage) add(start, end int64) {
	if start >= end {
		return
	}
	c.size = max(c.size, end)
	first := sort.Search(len(c.islands), func(i int) bool { return c.islands[i].end >= start })
	last := first
	for last < len(c.islands) && c.islands[last].start <= end {
		start = min(start, c.islands[last].start)
		end = max(end, c.islands[last].end)
		last++
	}
	c.islands = slices.Delete(c.islands, first, last)
	if start <= c.prefix {
		c.prefix = max(c.prefix, end)
	} else if len(c.islands) < maxIslands {
		c.islands = slices.Insert(c.islands, first, extent{start, end})
	}
}

func (c *coverage) resize(size int64) {
	c.size = size
	c.prefix = min(c.prefix, size)
	c.islands = slices.DeleteFunc(c.islands, func(e extent) bool { return e.start >= size })
	if last := len(c.islands) - 1; last >= 0 {
		c.islands[last].end = min(c.islands[last].end, size)
	}
}
