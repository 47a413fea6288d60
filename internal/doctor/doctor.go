package doctor

import (
	"fmt"
	"io"
	"strconv"
	"strings"
	"unicode/utf8"

	"stagefs/internal/control"
	"stagefs/internal/mounts"
)

// Request says what to examine.
type Request struct {
	Cache  control.CacheSpec
	Origin control.Path // may be empty
}

type level string

const (
	good    level = "ok"
	note    level = "note" // an extra is missing
	warning level = "warn" // something works badly, or only in another way
	failure level = "FAIL" // nothing can be cached like this
)

// finding is one line of the report.
type finding struct {
	Level   level
	Topic   string
	Meaning string
	Fix     string
}

// Examine writes a line for each finding, and returns how many of them stop stagefs from caching.
func Examine(w io.Writer, r Request) (failures int, err error) {
	for _, path := range []*control.Path{&r.Cache.Dir, &r.Origin} {
		if *path != "" {
			full, err := mounts.Abs(string(*path))
			if err != nil {
				return 0, err
			}
			*path = control.Path(full)
		}
	}
	for _, step := range []func(Request) []finding{examineFUSE, examineTakeover, examineDisks, examineOrigin} {
		for _, f := range step(r) {
			if f.Level == failure {
				failures++
			}
			if _, err := io.WriteString(w, f.String()); err != nil {
				return failures, err
			}
		}
	}
	return failures, nil
}

func (f finding) String() string {
	line := fmt.Sprintf("%-4s  %-16s  %s.\n", f.Level, f.Topic, plain(f.Meaning))
	if f.Fix != "" {
		line += fmt.Sprintf("%24sFix: %s.\n", "", plain(f.Fix))
	}
	return line
}

// plain keeps a path or another program's words from breaking the line or driving the terminal.
func plain(text string) string {
	text = strings.TrimSuffix(strings.TrimSpace(text), ".")
	if utf8.ValidString(text) && !strings.ContainsFunc(text, func(r rune) bool { return !strconv.IsPrint(r) }) {
		return text
	}
	quoted := strconv.Quote(text)
	return quoted[1 : len(quoted)-1]
}
