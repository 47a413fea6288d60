package config

import (
	"fmt"
	"io"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// decode reads at most limit bytes of text. A byte order mark selects UTF-8 or UTF-16. Text without
// one stays as it is, because a path may hold any bytes.
func decode(r io.Reader, limit int64) ([]byte, error) {
	text, err := io.ReadAll(io.LimitReader(transform.NewReader(r, unicode.BOMOverride(transform.Nop)), limit+1))
	if int64(len(text)) > limit {
		return nil, fmt.Errorf("it is longer than %d MiB", limit>>20)
	}
	return text, err
}
