package client

import (
	"encoding/json"
	"slices"
	"strings"
	"testing"

	"stagefs/internal/service/control"
)

func TestEveryBatchFitsInAMessageWhateverTheNamesHold(t *testing.T) {
	var paths, sent []control.Path
	for i := range 3000 {
		paths = append(paths, control.Path(strings.Repeat([]string{"\x01", "\xff", "a"}[i/1000], i)))
	}
	for batch, more := range batches(paths) {
		body, err := json.Marshal(control.Message{Op: control.OpPrefetch, Paths: batch, More: more, Pin: true})
		if sent = append(sent, batch...); err != nil || len(body) > control.MaxMessage || more != (len(sent) < len(paths)) {
			t.Fatalf("a batch of %d bytes with more=%v after %d paths: %v", len(body), more, len(sent), err)
		}
	}
	if !slices.Equal(sent, paths) {
		t.Error("the batches are not the paths")
	}
}
