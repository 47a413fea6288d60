package config

import (
	"fmt"
	"slices"
	"strings"

	"github.com/bmatcuk/doublestar/v4"

	"stagefs/internal/service/control"
)

// The shards of one checkpoint, such as *.distcp, are left out on purpose. A mix of old and new
// shards would load without an error.
const defaultAtomic = "*.pt *.pth *.ckpt *.torch *.safetensors *.npz *.pkl *.rds *.RData *.parquet *.tar.gz " +
	"*.pth.tar pytorch_model*.bin *.keras *.joblib"

// addsPatterns tells whether a value of --atomic adds to the patterns that would apply without it.
func addsPatterns(words []string) bool {
	return len(words) > 0 && strings.HasPrefix(words[0], "+")
}

func applyAtomic(s *Settings, words []string) error {
	patterns, err := parsePatterns(words)
	if err != nil {
		return err
	}
	if addsPatterns(words) {
		patterns = slices.Concat(s.Atomic, patterns)
	}
	s.Atomic = patterns
	return nil
}

// splitPatterns cuts at spaces and commas, but not inside {a,b} or [a,b] nor after a backslash.
func splitPatterns(text string) []string {
	var patterns []string
	start, depth := 0, 0
	for i := 0; i < len(text); i++ {
		switch text[i] {
		case '\\':
			i++
		case '{', '[':
			depth++
		case '}', ']':
			depth = max(0, depth-1)
		case ' ', ',', '\t', '\r', '\n':
			if depth == 0 {
				patterns = append(patterns, text[start:i])
				start = i + 1
			}
		}
	}
	return append(patterns, text[start:])
}

func parsePatterns(words []string) ([]control.Path, error) {
	var patterns []control.Path
	for _, word := range words {
		pattern := strings.TrimPrefix(word, "+")
		pattern = strings.TrimPrefix(pattern, "**/")
		switch {
		case pattern == "":
		case strings.Contains(pattern, "/"):
			return nil, fmt.Errorf("%s has a slash, but a pattern matches a file's own name, as *.ckpt does", quote(word))
		case !doublestar.ValidatePattern(pattern):
			return nil, fmt.Errorf("%s is not a pattern: close each [ and {, or put \\ before it", quote(word))
		default:
			patterns = append(patterns, control.Path(pattern))
		}
	}
	return patterns, nil
}
