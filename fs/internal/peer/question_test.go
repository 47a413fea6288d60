package peer

import (
	"testing"

	"stagefs/cache"
)

func TestAQuestionStaysInsideTheOriginAndOneChunk(t *testing.T) {
	for _, path := range []string{"", ".", "..", "../x", "/x", "a/../../x", "a//b", "a/", "a\x00b"} {
		if (Question{Kind: AskAttr, Path: path}).isValid() {
			t.Errorf("%q is taken for a name in the origin", path)
		}
	}
	const chunk = cache.ChunkSize
	for span, want := range map[[2]int64]bool{
		{0, chunk}: true, {2 * chunk, 1}: true,
		{1, chunk}: false, {-1, 1}: false, {0, 0}: false, {0, -1}: false, {2 * chunk, 2}: false, {1 << 62, 1 << 62}: false,
	} {
		q := Question{Kind: AskData, Path: "..a", Version: cache.Version{Size: 2*chunk + 1}, Offset: span[0], Size: span[1]}
		if q.isValid() != want {
			t.Errorf("the range %v is valid: %t", span, !want)
		}
	}
}
