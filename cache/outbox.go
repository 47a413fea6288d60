package cache

import (
	"maps"
	"slices"

	"stagefs/cache/internal/wire"
)

// maxHints bounds the hints that wait for a ledger that is out of reach. Losing one only changes
// what is evicted first, or when a file that nobody can use any more is removed.
const maxHints = 1 << 16

// outbox is what a client has yet to tell the ledger, and what it must tell a new one again.
type outbox struct {
	report  wire.Report
	entries []*entry // whose use or hold has changed

	pins     map[string]struct{}
	promises map[int]wire.Promise
	changed  map[int]struct{} // promises that the ledger has not heard
	declared bool
}

func newOutbox() outbox {
	return outbox{pins: map[string]struct{}{}, promises: map[int]wire.Promise{}, changed: map[int]struct{}{}}
}

func appendHint[T any](hints []T, hint T) []T {
	if len(hints) >= maxHints {
		return hints
	}
	return append(hints, hint)
}

// reportLocked has the ledger told, before long, whether an entry was used and whether it is open.
func (v *view) reportLocked(e *entry) {
	// Each open of a packed entry makes a new one, and those would pile up while the ledger is out of
	// reach. Losing the use of one only makes its copy look older.
	dispensable := len(v.outbox.entries) >= maxHints && !e.held && e.Version.Chunks() == 1
	if e.queued || e.ID == 0 || dispensable {
		return
	}
	e.queued = true
	v.outbox.entries = append(v.outbox.entries, e)
	if len(v.outbox.entries) == 1 {
		v.link.FlushSoon()
	}
}

func (v *view) endFillLocked(outcome wire.Outcome) {
	v.outbox.report.Outcomes = append(v.outbox.report.Outcomes, outcome)
	v.link.Flush()
}

func (v *view) promise(promise wire.Promise) {
	v.mu.Lock()
	defer v.mu.Unlock()
	o := &v.outbox
	if old, known := o.promises[promise.Number]; known && old == promise {
		return
	}
	o.promises[promise.Number] = promise
	o.changed[promise.Number] = struct{}{}
	v.link.FlushSoon()
}

// Connected queues all that the ledger must know before it evicts anything.
func (v *view) Connected(state wire.State) {
	v.disk.Expect(state.Dir)
	v.mu.Lock()
	defer v.mu.Unlock()
	v.session++
	o := &v.outbox
	redeclare := func(id uint64, used bool) {
		if used && id != 0 {
			o.report.Uses = append(o.report.Uses, wire.Use{ID: id, Used: true})
		}
	}
	o.report.Unwatched = nil
	o.report.Uses = nil
	o.report.Sound = nil
	v.eachLocked(func(e *entry) {
		e.soundAt = 0
		redeclare(e.ID, e.used)
	}, func(p packed) { redeclare(p.id, p.bits&usedBit != 0) })
	for e := range v.open {
		e.soundAt = 0
		v.reportLocked(e)
	}
	for path := range pacedLocked(v, maps.Keys(o.pins)) {
		o.report.Pins = append(o.report.Pins, wire.Pin{Path: path, Pinned: true})
	}
	for number := range o.promises {
		o.changed[number] = struct{}{}
	}
	o.report.Declared = o.declared
}

// Report empties the outbox.
func (v *view) Report() wire.Report {
	v.mu.Lock()
	defer v.mu.Unlock()
	o := &v.outbox
	report, entries := o.report, o.entries
	o.report, o.entries = wire.Report{}, nil
	if v.left { // These are only the uses that a new ledger was to be told of.
		report.Uses = nil
	}
	for number := range o.changed {
		report.Promises = append(report.Promises, o.promises[number])
	}
	clear(o.changed)
	maps.DeleteFunc(o.promises, func(_ int, promise wire.Promise) bool { return promise.Ended })
	report.Uses = slices.Grow(report.Uses, len(entries))
	for e := range pacedLocked(v, slices.Values(entries)) {
		e.queued = false
		e.held = e.use != nil
		report.Uses = append(report.Uses, wire.Use{ID: e.ID, Used: e.used && !v.left, Held: e.held})
	}
	return report
}

// Unwanted gives back room that was granted too late.
func (v *view) Unwanted(reply wire.Reply) {
	if reply.Verdict == wire.Granted {
		v.mu.Lock()
		defer v.mu.Unlock()
		v.endFillLocked(wire.Outcome{ID: reply.ID, Chunk: reply.Chunk})
	}
}
