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
	if min(b.unlisted, b.used-b.unlisted, b.prepaid, b.reserved.bytes, b.reserved.files, l.accounts.owed.bytes, l.accounts.owed.files) < 0 {
		return fmt.Errorf("a total is negative, with %+v owed", l.accounts.owed)
	}
	if b.files != int64(t.ids.Len()) {
		return fmt.Errorf("%d entries have an id", t.ids.Len())
	}
	if t.ids.Len() > fullCheckUpTo {
		return nil
	}
	var reserved room
	holds := map[*item]uint16{}
	for key, f := range l.fills {
		reserved = reserved.plus(f.room)
		holds[key.item]++
	}
	for s := range l.sessions {
		for it := range s.holds {
			holds[it]++
		}
	}
	var used, unlisted int64
	for it := range t.ids.All() {
		e := &it.Value
		used += t.charge(it)
		if e.unlisted {
			unlisted += t.charge(it)
		}
		listed := t.find(e.path()) == it
		forgotten := e.unlisted && e.holds == 0 && !e.leaving
		if listed == e.unlisted || forgotten || e.holds != holds[it] {
			return fmt.Errorf("entry %+v has %d holders", *e, holds[it])
		}
	}
	if used != b.used || unlisted != b.unlisted || reserved != b.reserved {
		return fmt.Errorf("%d bytes are charged, %d unlisted, and %+v reserved", used, unlisted, reserved)
	}
	return nil
}
