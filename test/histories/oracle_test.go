package histories

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"
)

// An event is a call that has been made.
type event struct {
	call
	began, ended time.Time
	got          result
}

// A chooser says whether a world takes a liberty that is open to it.
type chooser func(l liberty) bool

func takeNoLiberty(liberty) bool { return false }

// An explanation is a world, and the answers that led to it, one for each liberty that was open.
type explanation struct {
	answers []bool
	taken   []liberty
	world   *world
	want    result // of the last event
}

// The oracle keeps every explanation for the events so far.
type oracle struct {
	planted      tree
	events       []event
	explanations []explanation // never empty
}

func newOracle(planted tree) *oracle {
	return &oracle{planted: planted, explanations: []explanation{{world: newWorld(planted)}}}
}

// replay builds a world from the start, which spares worlds a way to be copied. It declines every liberty
// after the given answers.
func (o *oracle) replay(events []event, answers []bool) explanation {
	x := explanation{world: newWorld(o.planted)}
	choose := func(l liberty) bool {
		asked := len(x.answers)
		takes := asked < len(answers) && answers[asked]
		x.answers = append(x.answers, takes)
		if takes {
			x.taken = append(x.taken, l)
		}
		return takes
	}
	for _, e := range events {
		x.want = x.world.apply(e, choose)
	}
	return x
}

// outcomes lists all that may follow from one more event, whatever that event really gave.
func (o *oracle) outcomes(e event) (all []explanation) {
	events := append(slices.Clip(o.events), e)
	var explore func(answers []bool)
	explore = func(answers []bool) {
		x := o.replay(events, answers)
		if !x.world.broken {
			all = append(all, x)
		}
		for declined := len(answers); declined < len(x.answers); declined++ {
			explore(append(slices.Clone(x.answers[:declined]), true))
		}
	}
	for _, x := range o.explanations {
		explore(x.answers)
	}
	slices.SortStableFunc(all, func(a, b explanation) int { return len(a.taken) - len(b.taken) })
	return all
}

// A violation is an event that has no explanation.
type violation struct {
	got     result
	origin  snapshot
	allowed []explanation
	mayPass bool // the mount may still be cleaning up, so a later snapshot may have an explanation
}

func (v *violation) Error() string {
	var lines []string
	for _, x := range v.allowed {
		lines = append(lines, fmt.Sprintf("    %v, with %v", x.want, x.world.tree()))
	}
	slices.Sort(lines)
	return fmt.Sprintf("it gave %v, and the origin holds %v. Allowed:\n%s",
		v.got, v.origin, strings.Join(slices.Compact(lines), "\n"))
}

// judge accepts an event with what the origin held after it, or else changes nothing.
func (o *oracle) judge(e event, origin snapshot) *violation {
	// Nobody waits for what follows a kill or a failed call, nor for the removal of a temporary file.
	v := &violation{got: e.got, origin: origin, allowed: o.outcomes(e)}
	var kept []explanation
	seen := map[string]bool{}
	for _, x := range v.allowed {
		if !x.want.accepts(e.got) {
			continue
		}
		sameFiles := maps.Equal(x.world.tree(), origin.files)
		v.mayPass = v.mayPass || sameFiles || e.Op == opKill || x.want == failed
		if !sameFiles || origin.temporaries > len(x.world.saves) {
			continue
		}
		if print := x.world.fingerprint(); !seen[print] {
			seen[print] = true
			kept = append(kept, x)
		}
	}
	if len(kept) == 0 {
		return v
	}
	o.events, o.explanations = append(o.events, e), kept
	return nil
}

// admits reports whether the call can be made in every world.
func (o *oracle) admits(c call) bool {
	return !slices.ContainsFunc(o.explanations, func(x explanation) bool { return !x.world.admits(c) })
}

// mustGrant reports whether the call is for a lock that no world may go on refusing.
func (o *oracle) mustGrant(c call) bool {
	mayRefuse := func(x explanation) bool { return x.world.lockIsTaken(c) || x.world.recordLockMayStay(c) }
	return c.takesLock() && !slices.ContainsFunc(o.explanations, mayRefuse)
}

// liberties lists what the simplest explanation needs.
func (o *oracle) liberties() []liberty { return o.explanations[0].taken }
