package layout

import (
	"cmp"
	"encoding/csv"
	"path/filepath"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"
)

// Apptainer and Singularity each read two lists of binds from the environment. BINDPATH has entries
// of the form SOURCE[:TARGET[:OPTIONS]], with commas between them. MOUNT has a line of CSV for
// each bind, and so can carry the paths that BINDPATH cannot.

type bind struct {
	source, target string
	readOnly       bool
}

// FitsBindPath tells whether BINDPATH can carry a path. Its parser splits at three characters,
// trims spaces, and has escapes that work for a source only.
func FitsBindPath(path string) bool {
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
	if b.readOnly {
		entry = b.source + ":" + b.target + ":ro"
	}
	isWorkingDir := b.source == b.target+ownMark
	for i, old := range entries {
		source, rest, _ := strings.Cut(strings.TrimSpace(old), ":")
		target, options, hasOptions := strings.Cut(cmp.Or(rest, source), ":")
		if filepath.Clean(target) != b.target {
			continue
		}
		if isWorkingDir {
			return entries // It is a mount point already.
		}
		showsSameFiles := filepath.Clean(source) == b.target || source == b.source
		if !showsSameFiles {
			continue
		}
		if b.source != b.target {
			entries[i] = entry
			if hasOptions && !b.readOnly {
				entries[i] += ":" + options
			}
		}
		return entries
	}
	if isWorkingDir {
		return slices.Insert(entries, 0, entry) // It would hide the binds below it that came earlier.
	}
	return append(entries, entry)
}

// addQuoted adds to a MOUNT, whose lines are CSV.
func addQuoted(entries []string, b bind) []string {
	var line strings.Builder
	fields := []string{"type=bind", "src=" + b.source, "dst=" + b.target}
	if b.readOnly {
		fields = append(fields, "ro")
	}
	_ = csv.NewWriter(&line).WriteAll([][]string{fields})
	if entry := strings.TrimSuffix(line.String(), "\n"); !slices.Contains(entries, entry) {
		return append(entries, entry)
	}
	return entries
}

// extend adds binds to Apptainer's and Singularity's list of that name. Apptainer reads
// Singularity's only while its own is unset, so an unset one starts as a copy of the other.
func (v View) extend(getenv func(string) string, name string, binds []bind, add func([]string, bind) []string) (variables []Variable) {
	if len(binds) == 0 {
		return nil
	}
	names := []string{"APPTAINER_" + name, "SINGULARITY_" + name}
	separator := SeparatorOf(name)
	for i, name := range names {
		var entries []string
		other := names[1-i]
		list := strings.TrimSuffix(cmp.Or(getenv(name), getenv(other)), separator)
		if list != "" {
			entries = strings.Split(list, separator)
		}
		entries = v.withoutOuter(name, entries)
		for _, b := range binds {
			entries = add(entries, b)
		}
		variables = append(variables, Variable{name, strings.Join(entries, separator)})
	}
	return variables
}

func (v View) withoutOuter(name string, entries []string) (kept []string) {
	for _, entry := range entries {
		if v.replaces(entry) {
			entry = Without(v.Outer, name, entry)
		}
		if entry != "" {
			kept = append(kept, entry)
		}
	}
	return kept
}

// replaces tells whether an entry binds the outer root's mount of something in our origins.
func (v View) replaces(entry string) bool {
	path, isOuter := strings.CutPrefix(sourceOf(entry), v.Outer+"/")
	return v.Outer != "" && isOuter && v.holds("/"+path)
}

// quotedPrefix starts the entries that addQuoted makes.
const quotedPrefix = "type=bind,"

// sourceOf reads an entry of either list.
func sourceOf(entry string) string {
	if !strings.HasPrefix(entry, quotedPrefix) {
		source, _, _ := strings.Cut(entry, ":")
		return source
	}
	fields, _ := csv.NewReader(strings.NewReader(entry)).Read()
	if len(fields) < 2 {
		return ""
	}
	return strings.TrimPrefix(fields[1], "src=")
}

// SeparatorOf gives what stands between the entries of the bind list of that name.
func SeparatorOf(list string) string {
	if strings.HasSuffix(list, "MOUNT") {
		return "\n"
	}
	return ","
}

// Without takes out of PATH, or out of one of the JobVariables, what a View with that root put there.
func Without(root, name, value string) string {
	if name == "PATH" {
		isOurs := func(dir string) bool { return strings.HasPrefix(dir, root+WrappersName+"/") }
		return strings.Join(slices.DeleteFunc(strings.Split(value, ":"), isOurs), ":")
	}
	if slices.Contains(scratchVariables, name) {
		if value == root+ScratchName {
			return "/tmp"
		}
		return value
	}
	var kept []string
	for entry := range strings.SplitSeq(value, SeparatorOf(name)) {
		source := sourceOf(entry)
		dir, marked := strings.CutSuffix(source, ownMark)
		isWorkingDir := marked && entry == source+":"+dir
		underRoot := source == root || strings.HasPrefix(source, root+"/")
		hasOptions := !strings.HasPrefix(entry, quotedPrefix) && strings.Count(entry, ":") == 2
		switch {
		case isWorkingDir:
		case !underRoot:
			kept = append(kept, entry)
		case hasOptions: // It was the user's bind of the origin, before addPlain pointed it at the mount.
			kept = append(kept, strings.TrimPrefix(entry, root))
		}
	}
	return strings.Join(kept, SeparatorOf(name))
}
