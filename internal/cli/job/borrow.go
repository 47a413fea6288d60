package job

import (
	"os"
	"path/filepath"
	"slices"
	"strings"

	"stagefs/internal/cli/config"
	"stagefs/internal/cli/job/hooks"
	"stagefs/internal/cli/job/layout"
	"stagefs/internal/cli/job/supervisor"
	"stagefs/internal/service/control"
	"stagefs/internal/service/keeper"
	"stagefs/internal/service/mounts"
)

// Where a prolog has mounted an origin for the job already, run borrows that mount instead of
// filling a second cache. It stays the prolog's: run neither waits for its saves nor unmounts it.

// lender is the prolog's mounts, with their origins resolved like the plan's.
type lender struct {
	hooks.Offer
	Implied bool // no origin was named, so the job takes them all as they are
}

func findLender(table mounts.Table) (l lender, typed []string) {
	l.Offer = hooks.FindOffer(os.Getenv)
	for i, spec := range l.Mounts {
		typed = append(typed, string(spec.Origin))
		if resolved, err := table.Resolve(string(spec.Origin)); err == nil {
			l.Mounts[i].Origin = control.Path(resolved)
		}
	}
	return l, typed
}

// findPrologMounts finds the prolog's mounts, and takes their origins if the request names none.
func (p *plan) findPrologMounts(table mounts.Table) {
	var typed []string
	p.lender, typed = findLender(table)
	if len(p.Origins) > 0 || p.Auto {
		return
	}
	p.lender.Implied = true
	for i, spec := range p.lender.Mounts {
		path := string(spec.Origin)
		if table.Holder(path).IsStagefs() {
			continue // An outer run has bound it.
		}
		p.names[path], p.names[typed[i]] = path, path
		p.wanted = append(p.wanted, config.Origin{Path: path, ReadOnly: spec.ReadOnly || p.Settings.ReadOnly})
	}
}

// findLoan returns where one of the prolog's mounts shows origin, and whether it is read-only.
func (p *plan) findLoan(origin config.Origin) (source string, readOnly, ok bool) {
	for _, offered := range p.lender.Mounts {
		if mounts.Within(origin.Path, string(offered.Origin)) && p.acceptsLoan(offered, origin) {
			inside := strings.TrimPrefix(origin.Path, string(offered.Origin))
			return filepath.Join(string(offered.Point), inside), offered.ReadOnly, true
		}
	}
	return "", false, false
}

// acceptsLoan tells whether a mount of the prolog behaves as the request asks for origin.
func (p *plan) acceptsLoan(offered control.MountSpec, origin config.Origin) bool {
	if p.share != nil && origin.ReadOnly {
		return false // A prolog's mount has no peers.
	}
	wanted := p.Settings.Mount(origin, "")
	freshEnough := offered.TTL <= wanted.TTL
	if p.lender.Implied { // The job has asked for no mode, so the admins' TTL holds unless it sets one.
		return freshEnough || p.Settings.TTL == nil
	}
	failsInTime := wanted.Timeout == 0 || wanted.Timeout == offered.Timeout
	readsAlike := failsInTime && wanted.LocalLocks == offered.LocalLocks && (offered.NoPassthrough || !wanted.NoPassthrough)
	if origin.ReadOnly {
		return readsAlike && freshEnough
	}
	return readsAlike && freshEnough && !offered.ReadOnly && slices.Equal(wanted.Atomic, offered.Atomic)
}

// borrow shows the prolog's mount of origin in the stage, if there is one that will do.
func (p *plan) borrow(s *stage, origin config.Origin) bool {
	if s.isolation == supervisor.Shared {
		return p.borrowUnderRoot(s, origin)
	}
	return p.borrowInPlace(s, origin)
}

// borrowInPlace binds the prolog's mount over the origin's own path, if it can.
func (p *plan) borrowInPlace(s *stage, origin config.Origin) bool {
	source, _, ok := p.findLoan(origin)
	if !ok {
		return false
	}
	loan, ok := describeLoan(origin.Path, source, origin.Path)
	if !ok {
		return false
	}
	if s.isolation == supervisor.UserNamespace && keeper.HideRights(loan.Mount) != nil {
		return false
	}
	if err := s.supervisor.Borrow(source, origin.Path, origin.ReadOnly); err != nil {
		return false
	}
	s.cached = append(s.cached, loan)
	return true
}

// describeLoan is for an origin that a prolog's mount has at source, and the job at point.
func describeLoan(origin, source, point string) (loan cachedOrigin, ok bool) {
	mount, inside, found, err := mounts.Find(source)
	return cachedOrigin{Origin: origin, Point: point, Mount: mount, Inside: inside, Borrowed: true}, found && err == nil
}

// borrowBelow binds the prolog's mounts that lie inside a read-only origin with a mount of its
// own. In a writable one, a second mount would make renames fail.
func (p *plan) borrowBelow(s *stage, outer config.Origin) {
	for _, offered := range p.lender.Mounts {
		inner := outer
		inner.Path = string(offered.Origin)
		if outer.ReadOnly && inner.Path != outer.Path && mounts.Within(inner.Path, outer.Path) {
			p.borrowInPlace(s, inner)
		}
	}
}

// findLoanUnderRoot is findLoan for a link, which cannot make a mount read-only.
func (p *plan) findLoanUnderRoot(origin config.Origin) (source string, ok bool) {
	source, readOnly, ok := p.findLoan(origin)
	return source, ok && readOnly == origin.ReadOnly
}

// borrowUnderRoot links to the prolog's mount, if it can.
func (p *plan) borrowUnderRoot(s *stage, origin config.Origin) bool {
	source, ok := p.findLoanUnderRoot(origin)
	if !ok {
		return false
	}
	if err := p.needRoot(s); err != nil {
		return false
	}
	loan, ok := describeLoan(origin.Path, source, s.root.Path+origin.Path)
	if !ok || layout.Link(s.root.Path, origin.Path, source) != nil {
		return false
	}
	s.cached = append(s.cached, loan)
	return true
}

// borrowsScratch tells whether the prolog's scratch will do. With no --scratch, a TMPDIR that
// is set already stays.
func (p *plan) borrowsScratch() bool {
	offered, wanted := p.lender.Scratch, p.Settings.Scratch
	switch {
	case offered == nil, wanted == nil && os.Getenv("TMPDIR") != "":
		return false
	case p.Settings.SoftScratch != offered.SoftScratch:
		return false
	case wanted != nil && (wanted.Bytes > offered.Scratch.Bytes || wanted.Percent > offered.Scratch.Percent):
		return false
	}
	return true
}
