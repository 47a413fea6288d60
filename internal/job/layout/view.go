package layout

import (
	"encoding/csv"
	"fmt"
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
	var plain, quoted []string
	for _, b := range v.binds() {
		switch both := b.source + b.target; {
		case !utf8.ValidString(both) || strings.ContainsAny(both, "\r\n"):
			warnings = append(warnings, fmt.Sprintf("%q is left out of the containers' bind lists, which cannot hold its name; "+
				"name a folder above it instead", b.target))
		case fitsBindPath(b.source) && fitsBindPath(b.target):
			plain = append(plain, b.plain())
		default:
			quoted = append(quoted, b.quoted())
		}
	}
	variables = append(variables, extend(getenv, "BINDPATH", plain)...)
	return append(variables, extend(getenv, "MOUNT", quoted)...), warnings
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

func (b bind) plain() string {
	if b.source == b.target {
		return b.source
	}
	return b.source + ":" + b.target
}

// quoted is a line of MOUNT, which is CSV.
func (b bind) quoted() string {
	var line strings.Builder
	_ = csv.NewWriter(&line).WriteAll([][]string{{"type=bind", "src=" + b.source, "dst=" + b.target}})
	return strings.TrimSuffix(line.String(), "\n")
}

// extend adds entries to Apptainer's and Singularity's list of that name. Apptainer reads
// Singularity's only while its own is unset, so an unset one starts as a copy of the other.
func extend(getenv func(string) string, name string, entries []string) (variables []Variable) {
	if len(entries) == 0 {
		return nil
	}
	names, separator := []string{"APPTAINER_" + name, "SINGULARITY_" + name}, separatorOf(name)
	for i, name := range names {
		list := getenv(name)
		if list == "" {
			list = getenv(names[1-i])
		}
		for _, entry := range entries {
			if !slices.Contains(strings.Split(list, separator), entry) {
				list = strings.TrimPrefix(strings.TrimSuffix(list, separator)+separator+entry, separator)
			}
		}
		variables = append(variables, Variable{name, list})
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
	entries := slices.DeleteFunc(strings.Split(value, separatorOf(name)), func(entry string) bool {
		source := strings.TrimPrefix(strings.TrimPrefix(strings.TrimPrefix(entry, "type=bind,"), `"`), "src=")
		return source == root || strings.HasPrefix(source, root+"/")
	})
	return strings.Join(entries, separatorOf(name))
}
