// Package environ sets a job's variables in a way that can be undone.
//
// sbatch and srun hand a job's variables on to other jobs and nodes, where its scratch and its
// mounts do not exist. So the job also gets a record of what was changed, in one more variable.
package environ

import (
	"cmp"
	"encoding/json"
	"net/url"
	"os"
	"slices"
	"strconv"
	"strings"

	"stagefs/internal/cli/job/layout"
	"stagefs/internal/sys/proc"
)

// RecordName is the variable with the record. It is a URL's query, whose few characters every
// scheduler can carry.
const RecordName = "STAGEFS_UNDO"

// The keys of a record. A variable that was not set before has no "was" key.
const (
	supervisorKey  = "supervisor"
	destinationKey = "destination"
	treesKey       = "trees"
	setPrefix      = "set."
	wasPrefix      = "was."
)

// Environ is a list of NAME=VALUE.
type Environ []string

// Lookup is os.LookupEnv.
func (e Environ) Lookup(name string) (value string, set bool) {
	for _, pair := range e {
		if value, ok := strings.CutPrefix(pair, name+"="); ok {
			return value, true
		}
	}
	return "", false
}

// Get is os.Getenv.
func (e Environ) Get(name string) string {
	value, _ := e.Lookup(name)
	return value
}

// Without returns a copy that lacks a variable.
func (e Environ) Without(name string) Environ {
	return slices.DeleteFunc(slices.Clone(e), func(pair string) bool { return strings.HasPrefix(pair, name+"=") })
}

// With returns a copy that has a variable set.
func (e Environ) With(name, value string) Environ { return append(e.Without(name), name+"="+value) }

// Changes lists the variables that differ from those of old, and the names of those that are gone.
func (e Environ) Changes(old Environ) (set []layout.Variable, unset []string) {
	for _, pair := range e {
		if name, value, _ := strings.Cut(pair, "="); !slices.Contains(old, pair) {
			set = append(set, layout.Variable{Name: name, Value: value})
		}
	}
	for _, pair := range old {
		name, _, isVariable := strings.Cut(pair, "=")
		if _, kept := e.Lookup(name); isVariable && !kept {
			unset = append(unset, name)
		}
	}
	return set, unset
}

// Install makes this process's own variables those of e.
func (e Environ) Install() {
	set, unset := e.Changes(os.Environ())
	for _, v := range set {
		_ = os.Setenv(v.Name, v.Value)
	}
	for _, name := range unset {
		_ = os.Unsetenv(name)
	}
}

// ForJob sets a job's variables, and records that. supervisor is the ancestor of all its processes.
// destination is that of --stage-out, or empty.
func (e Environ) ForJob(variables []layout.Variable, supervisor int, destination string, trees []layout.Tree) Environ {
	record := url.Values{supervisorKey: {strconv.Itoa(supervisor)}}
	if destination != "" {
		record.Set(destinationKey, destination)
	}
	if len(trees) > 0 {
		text, _ := json.Marshal(trees) // Every field can be encoded.
		record.Set(treesKey, string(text))
	}
	if outer, nested := e.Lookup(RecordName); nested {
		record.Set(wasPrefix+RecordName, outer)
	}
	job := e
	for _, v := range variables {
		job = job.With(v.Name, v.Value)
		record.Set(setPrefix+v.Name, v.Value)
		if old, set := e.Lookup(v.Name); set {
			record.Set(wasPrefix+v.Name, old)
		}
	}
	return job.With(RecordName, record.Encode())
}

// Trees lists those that the runs have given this job, the innermost run's first.
func (e Environ) Trees() (all []layout.Tree) {
	for ; e.Get(RecordName) != ""; e = e.undo() {
		var trees []layout.Tree
		_ = json.Unmarshal([]byte(e.record().Get(treesKey)), &trees)
		all = append(all, trees...)
	}
	return all
}

// OutsideJobs undoes the work of every run, for a program that starts its own work elsewhere.
// That work keeps $STAGEFS_OUT, which then names the destination itself.
func (e Environ) OutsideJobs() Environ {
	outputs := e.InDestination(e.Get(layout.OutputsVariables[0]))
	staged := false
	for ; e.Get(RecordName) != ""; e = e.undo() {
		staged = staged || e.record().Has(destinationKey)
	}
	if staged && outputs != "" {
		for _, name := range layout.OutputsVariables {
			e = e.With(name, outputs)
		}
	}
	return e
}

// InDestination turns the paths in a text that lead into a local $STAGEFS_OUT into those of its destination.
func (e Environ) InDestination(text string) string {
	for ; e.Get(RecordName) != ""; e = e.undo() {
		text = inDestination(e.record(), text)
	}
	return text
}

func inDestination(record url.Values, text string) string {
	if !record.Has(destinationKey) {
		return text
	}
	return strings.ReplaceAll(text, record.Get(setPrefix+layout.OutputsVariables[0]), record.Get(destinationKey))
}

// Here undoes the work of the runs that this process is not a part of.
func (e Environ) Here() Environ {
	for e.Get(RecordName) != "" {
		supervisor, _ := strconv.Atoi(e.record().Get(supervisorKey))
		if proc.HasAncestor(supervisor, "stagefs") {
			break
		}
		e = e.undo()
	}
	return e
}

func (e Environ) record() url.Values {
	record, _ := url.ParseQuery(e.Get(RecordName)) // What can be read of a damaged one is used.
	return record
}

// undo takes back one run's changes, and keeps those that the job has made since.
func (e Environ) undo() Environ {
	record := e.record()
	e = e.Without(RecordName)
	for key := range record {
		name, isSet := strings.CutPrefix(key, setPrefix)
		now, stillSet := e.Lookup(name)
		if !isSet || !stillSet {
			continue
		}
		ours, was := record.Get(key), record.Get(wasPrefix+name)
		switch separator := separatorOf(name); {
		// Scripts that run with `set -u` may use $STAGEFS_ROOT, so it stays, as an empty one.
		case now == ours && (record.Has(wasPrefix+name) || name == layout.RootVariable):
			e = e.With(name, was)
		case now == ours:
			e = e.Without(name)
		case separator != "":
			e = e.With(name, undoList(was, ours, now, separator))
		}
	}
	// The job may have made variables of its own from ours, as in HF_HOME=$STAGEFS_ROOT/models.
	root, scratch := record.Get(setPrefix+layout.RootVariable), record.Get(setPrefix+"TMPDIR")
	for i, pair := range e {
		if scratch != "" {
			pair = strings.ReplaceAll(pair, scratch, cmp.Or(record.Get(wasPrefix+"TMPDIR"), "/tmp"))
		}
		e[i] = layout.UsualPaths(root, inDestination(record, pair))
	}
	if record.Has(wasPrefix + RecordName) {
		return e.With(RecordName, record.Get(wasPrefix+RecordName))
	}
	return e
}

// separatorOf is empty for a variable that is no list.
func separatorOf(name string) string {
	switch {
	case name == "PATH":
		return ":"
	case strings.HasSuffix(name, "_BINDPATH"), strings.HasSuffix(name, "_MOUNT"):
		return layout.SeparatorOf(name)
	}
	return ""
}

// undoList puts the old list in the place of ours, if the job has only added to that.
// Otherwise it takes our entries out one by one.
func undoList(was, ours, now, separator string) string {
	old, made, entries := split(was, separator), split(ours, separator), split(now, separator)
	for at := 0; at+len(made) <= len(entries); at++ {
		if slices.Equal(entries[at:at+len(made)], made) {
			return strings.Join(slices.Replace(entries, at, at+len(made), old...), separator)
		}
	}
	addedByUs := func(entry string) bool { return slices.Contains(made, entry) && !slices.Contains(old, entry) }
	return strings.Join(slices.DeleteFunc(entries, addedByUs), separator)
}

func split(list, separator string) []string {
	if list == "" {
		return nil
	}
	return strings.Split(list, separator)
}
