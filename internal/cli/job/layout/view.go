package layout

import (
	"fmt"
	"slices"
	"strings"
	"unicode/utf8"

	"stagefs/internal/service/mounts"
)

// View is what a job has been given.
type View struct {
	Root    string   // empty when the origins are at their own paths
	Origins []string // their usual paths
	// Links are the trees that are symbolic links in Root. The Point of each is where its link leads.
	Links []Tree
	// Partial says that there are more origins, which containers must not be given.
	Partial bool
	// Closed picks the paths under Root that a runtime cannot bind. It may be nil.
	Closed  func(path string) bool
	Scratch string // empty for none
	// ScratchTarget is the directory that Scratch leads to, if that is through a link in Root.
	ScratchTarget string
	// Outputs are the paths that results may be written to.
	Outputs []string
	Dir     WorkingDir
	// Outer is the root directory of a prolog that ran for the same job. Its binds of these
	// origins give way to this view's.
	Outer string
}

// Variable is one environment variable.
type Variable struct{ Name, Value string }

// RootVariable is the prefix of the cached paths.
const RootVariable = "STAGEFS_ROOT"

// OutputsVariables name the directory for results. The last two are for containers started with --cleanenv.
var OutputsVariables = []string{"STAGEFS_OUT", "APPTAINERENV_STAGEFS_OUT", "SINGULARITYENV_STAGEFS_OUT"}

// Many sites' guides use SLURM_TMPDIR. Those with a prefix are for containers started with --cleanenv.
var scratchVariables = []string{
	"TMPDIR", "APPTAINERENV_TMPDIR", "SINGULARITYENV_TMPDIR",
	"SLURM_TMPDIR", "APPTAINERENV_SLURM_TMPDIR", "SINGULARITYENV_SLURM_TMPDIR",
}

// JobVariables are those that a View may set, other than STAGEFS_ROOT.
var JobVariables = append([]string{"APPTAINER_BINDPATH", "SINGULARITY_BINDPATH", "APPTAINER_MOUNT", "SINGULARITY_MOUNT"},
	scratchVariables...)

// Variables returns what to set for the job. Bind lists start from what getenv has.
func (v View) Variables(getenv func(string) string) (variables []Variable, warnings []string) {
	variables = []Variable{{RootVariable, v.Root}}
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
				"name a directory above it instead", b.target))
		case FitsBindPath(b.source) && FitsBindPath(b.target):
			plain = append(plain, b)
		default:
			quoted = append(quoted, b)
		}
	}
	variables = append(variables, v.extend(getenv, "BINDPATH", plain, addPlain)...)
	return append(variables, v.extend(getenv, "MOUNT", quoted, addQuoted)...), warnings
}

func (v View) binds() (binds []bind) {
	whole := v.Root != "" && !v.Partial
	if whole {
		binds = append(binds, bind{source: v.Root, target: v.Root}) // A path with $STAGEFS_ROOT in it works inside too.
	}
	if whole && v.Outer != "" {
		binds = append(binds, bind{source: v.Outer, target: v.Outer}) // The root may have links into it.
	}
	for _, link := range v.Links {
		if whole {
			binds = append(binds, bind{source: string(link.Point), target: string(link.Point), readOnly: true})
		}
	}
	for _, path := range v.Origins {
		binds = append(binds, v.bindOf(path, path))
		if v.Root != "" && !whole {
			binds = append(binds, v.bindOf(path, v.Root+path))
		}
	}
	binds = append(binds, v.workingDirInside()...)
	for _, path := range v.Outputs { // Each goes over the binds around it, and under those inside it.
		binds = slices.DeleteFunc(binds, func(b bind) bool { return b.target == path })
		at := slices.IndexFunc(binds, func(b bind) bool { return mounts.Within(b.target, path) })
		if at < 0 {
			at = len(binds)
		}
		binds = slices.Insert(binds, at, bind{source: path, target: path})
	}
	if whole && v.ScratchTarget != "" {
		binds = append(binds, bind{source: v.ScratchTarget, target: v.ScratchTarget})
	} else if v.Scratch != "" {
		binds = append(binds, bind{source: v.Scratch, target: v.Scratch})
	}
	return binds
}

// bindOf shows a path of an origin at target.
func (v View) bindOf(path, target string) bind {
	if v.Closed != nil && v.Closed(path) {
		return bind{source: path, target: target}
	}
	isLinked := slices.ContainsFunc(v.Links, func(link Tree) bool {
		return mounts.Within(path, string(link.At)) || mounts.Within(path, string(link.Name))
	})
	return bind{source: v.Root + path, target: target, readOnly: isLinked}
}

// UsualPaths takes root off the paths of origins in a text. Our own hidden names there stay.
func UsualPaths(root, text string) string {
	if root == "" {
		return text
	}
	return strings.NewReplacer(root+"/.", root+"/.", root+"/", "/").Replace(text)
}
