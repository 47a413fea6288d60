package evict

import (
	"slices"
	"testing"
	"unsafe"

	"pgregory.net/rapid"
)

func victims(p *Policy, c Claim) []int {
	var values []int
	for item := range p.Victims(c) {
		values = append(values, int(item))
	}
	return values
}

func TestVictimsAreTheAbandonedAndThenThoseIdleSinceTwoMissesAgo(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		p := New()
		// The model keeps one timeline: an item's number for its last use, and ^key for a miss.
		var abandoned, timeline []int
		usedBefore := func(end int) []int {
			return slices.DeleteFunc(slices.Clone(timeline[:end]), func(event int) bool { return event < 0 })
		}
		forget := func(i int) {
			is := func(other int) bool { return other == i }
			abandoned, timeline = slices.DeleteFunc(abandoned, is), slices.DeleteFunc(timeline, is)
		}
		expect := func(t *rapid.T, c Claim, used []int) {
			if got, want := victims(p, c), slices.Concat(abandoned, used); !slices.Equal(got, want) {
				t.Fatalf("victims are %v, want %v", got, want)
			}
		}
		number := rapid.IntRange(0, 7)
		t.Repeat(map[string]func(*rapid.T){
			"use": func(t *rapid.T) {
				i := number.Draw(t, "item")
				p.Use(Item(i))
				forget(i)
				timeline = append(timeline, i)
			},
			"abandon": func(t *rapid.T) {
				i := number.Draw(t, "item")
				p.Abandon(Item(i))
				if !slices.Contains(abandoned, i) {
					forget(i)
					abandoned = append(abandoned, i)
				}
			},
			"remove": func(t *rapid.T) {
				i := number.Draw(t, "item")
				p.Remove(Item(i))
				forget(i)
			},
			"miss": func(t *rapid.T) {
				key := rapid.IntRange(0, 2).Draw(t, "key")
				var last, earlier int
				for at, event := range timeline {
					if event == ^key {
						last, earlier = at, last
					}
				}
				expect(t, p.Claim(uint64(key)), usedBefore(earlier))
				p.Miss(uint64(key))
				timeline = append(timeline, ^key)
			},
			"": func(t *rapid.T) {
				expect(t, Claim{}, nil)
				expect(t, p.Now(), usedBefore(len(timeline)))
			},
		})
	})
}

func TestAClaimSparesWhatIsUsedAfterItWasMade(t *testing.T) {
	p := New()
	p.Use(1)
	claim := p.Now()
	p.Use(2)
	if got := victims(p, claim); !slices.Equal(got, []int{1}) {
		t.Errorf("victims are %v, want [1]", got)
	}
}

func TestAnItemCostsTwoWords(t *testing.T) {
	if size := unsafe.Sizeof(link{}); size > 16 {
		t.Errorf("an item takes %d bytes", size)
	}
}

func TestARecordKeepsTicksPastThirtyTwoBits(t *testing.T) {
	const last, earlier = 1<<47 + 5, 1<<33 + 7
	if r := newRecord(1, last, earlier); r.last() != last || r.earlier() != earlier {
		t.Errorf("got %d and %d", r.last(), r.earlier())
	}
}

func BenchmarkMissAmongAMillion(b *testing.B) {
	p := New()
	p.Use(0)
	for key := uint64(0); b.Loop(); key++ {
		p.Miss(key % 1_000_000)
	}
}
