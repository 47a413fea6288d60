package trace

import "testing"

func TestATraceKeepsWhatIsReadHereAndThereAndLeavesOutInput(t *testing.T) {
	for name, c := range map[string]struct {
		chunks []int64
		kept   bool
	}{
		"library":          {[]int64{0, 40, 7, 8, 21, 3}, true},
		"small":            {[]int64{0, 1}, true},
		"named":            {[]int64{0}, false},
		"streamed":         {[]int64{0, 2, 1, 3}, false},
		"with its trailer": {[]int64{0, 15, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14}, false},
	} {
		var entries []Entry
		for _, chunk := range c.chunks {
			entries = append(entries, Entry{Event: Event{Kind: Read, Path: "dir/" + name, Chunk: chunk}})
		}
		if kept := len(WithoutInput(entries, []string{"named"})) > 0; kept != c.kept {
			t.Errorf("%s: kept is %v", name, kept)
		}
	}
}
