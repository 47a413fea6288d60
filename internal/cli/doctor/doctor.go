package doctor

import (
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"

	"github.com/mitchellh/go-wordwrap"

	"stagefs/internal/cli/config"
	"stagefs/internal/cli/report"
	"stagefs/internal/service/control"
	"stagefs/internal/service/mounts"
)

// Request says what a probe is to examine.
type Request struct {
	Cache   control.CacheSpec
	Origins []control.Path // a probe of one origin gets just that one
}

type level string

const (
	good    level = "ok"
	note    level = "note" // an extra is missing
	warning level = "warn" // something works badly, or only in another way
	failure level = "FAIL" // nothing can be cached like this
)

// finding is one item of the report.
type finding struct {
	Level   level
	Topic   string
	Meaning string
	Fix     string
}

// The topics that the suggested command line depends on.
const (
	namespacesTopic = "user namespaces"
	tmpTopic        = "/tmp"
)

// Examine writes the findings about this node and the origins, and then a command line that suits
// them. It returns how many findings stop stagefs from caching.
func Examine(w io.Writer, cache control.CacheSpec, origins []config.Origin) (failures int, err error) {
	dir, err := mounts.Abs(string(cache.Dir))
	if err != nil {
		return 0, err
	}
	cache.Dir = control.Path(dir)
	origins = slices.Clone(origins)
	r := Request{Cache: cache}
	for i := range origins {
		origins[i].Path, err = mounts.Abs(origins[i].Path)
		if err != nil {
			return 0, err
		}
		r.Origins = append(r.Origins, control.Path(origins[i].Path))
	}
	var all []finding
	for _, step := range []func(Request) []finding{examineFUSE, examineOverlay, examineTakeover, examineDisks, examineOrigins} {
		for _, f := range step(r) {
			all = append(all, f)
			if f.Level == failure {
				failures++
			}
			if _, err := io.WriteString(w, f.String()); err != nil {
				return failures, err
			}
		}
	}
	if failures == 0 {
		_, err = io.WriteString(w, suggestRun(r, origins, all))
	}
	return failures, err
}

const (
	pageWidth   = 80
	labelsWidth = 24 // of the level and the topic
)

// String wraps the text to the page. Only a word that is too long, such as a path, sticks out.
func (f finding) String() string {
	text := plain(f.Meaning) + "."
	if f.Fix != "" {
		text += "\nFix: " + plain(f.Fix) + "."
	}
	text = wordwrap.WrapString(text, pageWidth-labelsWidth)
	text = strings.ReplaceAll(text, "\n", "\n"+strings.Repeat(" ", labelsWidth))
	return fmt.Sprintf("%-4s  %-16s  %s\n", f.Level, f.Topic, text)
}

// plain keeps a path or another program's words from breaking the line or driving the terminal.
func plain(text string) string {
	text = strings.TrimSuffix(strings.TrimSpace(text), ".")
	if report.IsPlain(text) {
		return text
	}
	quoted := strconv.Quote(text)
	return quoted[1 : len(quoted)-1]
}
