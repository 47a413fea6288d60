package doctor

import (
	"fmt"
	"io"
	"os"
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
	Fix     string // what this user can do; for a failure, it may be what to ask of an admin
	// CacheDir is a better place for the cache, which the suggested command then uses.
	CacheDir control.Path
}

// found makes a finding that needs no fix.
func found(l level, topic, meaning string) finding {
	return finding{Level: l, Topic: topic, Meaning: meaning}
}

func (f finding) fix(text string) finding {
	f.Fix = text
	return f
}

// rootsFix gives a fix that no other user could apply, and that `run` does without.
func (f finding) rootsFix(text string) finding {
	if os.Geteuid() != 0 {
		return f
	}
	return f.fix(text)
}

// The topics that the suggested command line depends on.
const (
	namespacesTopic = "user namespaces"
	cacheTopic      = "cache disk"
	stageInTopic    = "stage-in"
	takeoverTopic   = "takeover" // fails if a job can mount in no way
)

// Examine writes a command line that suits this node and the origins, and then the findings. limits
// are flags that the line is to repeat. It returns how many findings stop stagefs from caching.
func Examine(w io.Writer, cache control.CacheSpec, origins []config.Origin, limits []string) (failures int, err error) {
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
	all := slices.Concat(examineFUSE(r), examineOverlay(r), examineTakeover(r), examineDisks(r), examineOrigins(r))
	page := suggestRun(r, origins, limits, all)
	for _, f := range all {
		page += f.String()
		if f.Level == failure {
			failures++
		}
	}
	_, err = io.WriteString(w, page)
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
