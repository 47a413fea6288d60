package config

import (
	"fmt"
	"strings"

	"github.com/bmatcuk/doublestar/v4"

	"stagefs/internal/control"
)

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
		switch pattern := strings.TrimPrefix(word, "**/"); {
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
