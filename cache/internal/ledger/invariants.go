package ledger

import "fmt"

// fullCheckUpTo is the most entries that are all checked at each unlock.
const fullCheckUpTo = 32

func (l *Ledger) mustBeSoundLocked() {
	if err := l.checkLocked(); err != nil {
		panic(fmt.Sprintf("the ledger is wrong: %v: %+v", err, l.table.budget))
	}
}

// checkLocked compares the running totals with what they stand for.
func (l *Ledger) checkLocked() error {
	t := l.table
	b := &t.budget
	if min(b.unlisted, b.used-b.unlisted, b.prepaid, b.reserved.Bytes, b.reserved.Files, l.accounts.owed.Bytes, l.accounts.owed.Files) < 0 {
		return fmt.Errorf("a total is negative, with %+v owed", l.accounts.owed)
	}
	if b.files != int64(t.ids.Len()) {
		return fmt.Errorf("%d entries have an id", t.ids.Len())
	}
	if t.ids.Len() > fullCheckUpTo {
		return nil
	}
	var reserved room
	holds := map[*entry]uint16{}
	for key, f := range l.fills {
		reserved = reserved.Plus(f.room)
		holds[key.entry]++
	}
	for s := range l.sessions {
		for e := range s.holds {
			holds[e]++
		}
	}
	var used, unlisted int64
	for slot := range t.ids.All() {
		e := t.array.at(slot)
		used += t.charge(e)
		if e.unlisted {
			unlisted += t.charge(e)
		}
		listed := t.find(e.path()) == e
		forgotten := e.unlisted && e.holds == 0 && !e.leaving
		if listed == e.unlisted || forgotten || e.holds != holds[e] {
			return fmt.Errorf("entry %+v has %d holders", *e, holds[e])
		}
	}
	if used != b.used || unlisted != b.unlisted || reserved != b.reserved {
		return fmt.Errorf("%d bytes are charged, %d unlisted, and %+v reserved", used, unlisted, reserved)
	}
	return nil
}
