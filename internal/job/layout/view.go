package layout

import (
	"cmp"
	"encoding/csv"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"
)

// View is what a job has been given.
type View struct {
	Root    string   // empty when the origins are at their own paths
	Origins []string // their usual paths
	Scratch string   // empty for none
}

// Variable is one environment variable.
type Variable struct{ Name, Value string }

// The last two are for containers started with --cleanenv.
var scratchVariables = []string{"TMPDIR", "APPTAINERENV_TMPDIR", "SINGULARITYENV_TMPDIR"}

// JobVariables are those that a View may set, other than STAGEFS_ROOT.
var JobVariables = append([]string{"APPTAINER_BINDPATH", "SINGULARITY_BINDPATH", "APPTAINER_MOUNT", "SINGULARITY_MOUNT"},
	scratchVariables...)

type bind struct{ source, target string }

// Variables returns what to set for the job. Bind lists start from what getenv has.
func (v View) Variables(getenv func(string) string) (variables []Variable, warnings []string) {
	variables = []Variable{{"STAGEFS_ROOT", v.Root}}
	if v.Scratch != "" {
		for _, name := range scratchVariables {
			variables = append(variables, Variable{name, v.Scratch})
		}
	}
	var plain, quoted []bind
	for _, b := range v.binds() {
		switch both := b.source + b.target; {
		case !utf8.ValidString(both) || strings.ContainsAny(both, "\r\n"):
			warnings = append(warnings, fmt.Sprintf("%q is left out of the containers' bind lists, which cannot hold its name; "+
				"name a folder above it instead", b.target))
		case fitsBindPath(b.source) && fitsBindPath(b.target):
			plain = append(plain, b)
		default:
			quoted = append(quoted, b)
		}
	}
	variables = append(variables, extend(getenv, "BINDPATH", plain, addPlain)...)
	return append(variables, extend(getenv, "MOUNT", quoted, addQuoted)...), warnings
}

func (v View) binds() (binds []bind) {
	if v.Root != "" {
		binds = append(binds, bind{v.Root, v.Root}) // A path with $STAGEFS_ROOT in it works inside too.
	}
	for _, path := range v.Origins {
		binds = append(binds, bind{v.Root + path, path})
	}
	if v.Scratch != "" {
		binds = append(binds, bind{v.Scratch, v.Scratch})
	}
	return binds
}

// fitsBindPath tells whether BINDPATH can carry a path. Its parser splits at three characters,
// trims spaces, and has escapes that work for a source only.
func fitsBindPath(path string) bool {
	last, _ := utf8.DecodeLastRuneInString(path)
	return !strings.ContainsAny(path, ",:^") && last != '\\' && !unicode.IsSpace(last)
}

// addPlain adds to a BINDPATH. Of two binds on one target the first counts, so one that is
// there for the origin's own path is pointed at the mount instead, and keeps its options.
func addPlain(entries []string, b bind) []string {
	entry := b.source + ":" + b.target
	if b.source == b.target {
		entry = b.source
	}
	for i, old := range entries {
		source, rest, _ := strings.Cut(strings.TrimSpace(old), ":")
		target, options, hasOptions := strings.Cut(cmp.Or(rest, source), ":")
		if filepath.Clean(target) != b.target || filepath.Clean(source) != b.target && source != b.source {
			continue
		}
		if b.source != b.target {
			if entries[i] = entry; hasOptions {
				entries[i] += ":" + options
			}
		}
		return entries
	}
	return append(entries, entry)
}

// addQuoted adds to a MOUNT, whose lines are CSV.
func addQuoted(entries []string, b bind) []string {
	var line strings.Builder
	_ = csv.NewWriter(&line).WriteAll([][]string{{"type=bind", "src=" + b.source, "dst=" + b.target}})
	if entry := strings.TrimSuffix(line.String(), "\n"); !slices.Contains(entries, entry) {
		return append(entries, entry)
	}
	return entries
}

// extend adds binds to Apptainer's and Singularity's list of that name. Apptainer reads
// Singularity's only while its own is unset, so an unset one starts as a copy of the other.
func extend(getenv func(string) string, name string, binds []bind, add func([]string, bind) []string) (variables []Variable) {
	if len(binds) == 0 {
		return nil
	}
	names, separator := []string{"APPTAINER_" + name, "SINGULARITY_" + name}, separatorOf(name)
	for i, name := range names {
		var entries []string
		if list := strings.TrimSuffix(cmp.Or(getenv(name), getenv(names[1-i])), separator); list != "" {
			entries = strings.Split(list, separator)
		}
		for _, b := range binds {
			entries = add(entries, b)
		}
		variables = append(variables, Variable{name, strings.Join(entries, separator)})
	}
	return variables
}

func separatorOf(list string) string {
	if strings.HasSuffix(list, "MOUNT") {
		return "\n"
	}
	return ","
}

// Without takes out of one of the JobVariables what a View with that root put there.
func Without(root, name, value string) string {
	if slices.Contains(scratchVariables, name) {
		if value == root+ScratchName {
			return "/tmp"
		}
		return value
	}
	var kept []string
	for entry := range strings.SplitSeq(value, separatorOf(name)) {
		source, isQuoted := strings.CutPrefix(strings.TrimPrefix(strings.TrimPrefix(entry, "type=bind,"), `"`), "src=")
		switch {
		case source != root && !strings.HasPrefix(source, root+"/"):
			kept = append(kept, entry)
		case !isQuoted && strings.Count(entry, ":") == 2: // With options, it was the user's before.
			kept = append(kept, strings.TrimPrefix(entry, root))
		}
	}
	return strings.Join(kept, separatorOf(name))
}
