package report

import (
	"fmt"
	"time"

	"stagefs/internal/service/control"
)

// StagedIn is how a job came by one tree.
type StagedIn struct {
	Source, At            string
	IsArchive             bool
	Lent                  bool // by a prolog or an outer run, which has the figures
	Files, Bytes, Fetched int64
	Took, RoundTrip       time.Duration
	Uncompiled            string // its directory of Python packages, if they have no bytecode
}

// Summary is the tree's line, and any advice.
func (s StagedIn) Summary() []string {
	name := printable(s.Source)
	if s.At != s.Source {
		name += " at " + printable(s.At)
	}
	if s.Lent {
		return []string{name + ": staged in for this job already"}
	}
	cost := "checked"
	if s.Fetched > 0 {
		cost = Size(s.Fetched) + " fetched"
	}
	lines := []string{fmt.Sprintf("%s: staged in, %s (%s), %s in %.1f s", name, Count(s.Files, "file"), Size(s.Bytes), cost, s.Took.Seconds())}
	switch {
	case s.Uncompiled == "":
	case s.IsArchive:
		lines = append(lines, name+": "+noBytecode+" Before you make the archive, run in its top directory: "+compileCommand(".", control.Path(s.Uncompiled)))
	default:
		lines = append(lines, name+": "+bytecodeAdvice(s.Source, control.Path(s.Uncompiled)))
	}
	return lines
}

func (p *page) trees(all []control.TreeStatus) {
	for _, t := range all {
		p.heading("Tree", t.At)
		if t.Source != t.At {
			p.row("archive", printable(t.Source))
		}
		state := "last used " + t.LastUsed.Local().Format(time.DateTime)
		switch {
		case !t.Complete:
			state = "being copied"
		case t.InUse:
			state = "in use"
		}
		p.row("staged", Size(t.Bytes)+" in "+Count(t.Files, "file"), state)
	}
}

// trees numbers the copies of one source, which differ in their age, their form or their user.
func (s series) trees(all []control.TreeStatus) {
	seen := map[[2]control.Path]int{}
	for _, t := range all {
		name := [2]control.Path{t.Source, t.At}
		tree := s.with("source", printable(t.Source)).with("at", printable(t.At)).numbered("tree_number", seen[name])
		seen[name]++
		tree.add("tree_bytes", "The size of a staged tree.", t.Bytes)
		tree.add("tree_files", "Files in a staged tree.", t.Files)
		tree.flag("tree_complete", "0 while the tree is being copied.", t.Complete)
		tree.flag("tree_in_use", "1 while a job holds the tree.", t.InUse)
	}
}
