package lean

import (
	"math/rand/v2"
	"testing"
)

type itself struct{}

func (itself) Key(value *int) int { return *value }

func TestATableAgreesWithAMap(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 1))
	for _, keys := range []int{1, 5, 3000} {
		var table Table[int, int, itself]
		model := map[int]*int{}
		for range 50_000 {
			key := random.IntN(keys)
			if table.Get(key) != model[key] || table.Len() != len(model) {
				t.Fatalf("key %d of %d: the table has %d values, the map %d", key, keys, table.Len(), len(model))
			}
			if model[key] == nil {
				model[key] = &key
				table.Add(&key)
			} else if random.IntN(2) == 0 {
				delete(model, key)
				table.Delete(key)
			}
		}
		for value := range table.All() {
			table.Delete(*value)
			delete(model, *value)
		}
		if table.Len() != 0 || len(model) != 0 {
			t.Errorf("deleting while listing left %d and %d", table.Len(), len(model))
		}
	}
}

func TestDeletingInOrderLeavesNoLongRuns(t *testing.T) {
	var table Table[int, int, itself]
	for key := range 200_000 {
		if table.Add(&key); table.Len() < 20_000 {
			continue
		}
		for value := range table.All() {
			if table.Delete(*value); table.Len() < 15_000 {
				break
			}
		}
	}
	run := 0
	for _, tag := range table.tags {
		if run++; tag == neverUsed {
			run = 0
		} else if run > 2000 {
			t.Fatal("a lookup may have to pass thousands of slots")
		}
	}
}

func TestATableThatEmptiesGivesItsSlotsBack(t *testing.T) {
	var table Table[int, int, itself]
	for key := range 10_000 {
		table.Add(&key)
	}
	for key := 1; key < 10_000; key++ {
		table.Delete(key)
	}
	if table.Get(0) == nil || len(table.slots) >= minShrink {
		t.Errorf("%d values are left in %d slots", table.Len(), len(table.slots))
	}
}

func TestAnArraysElementsStayWhereTheyAre(t *testing.T) {
	var array Array[uint32]
	first := array.At(0)
	for index := range uint32(3 * pageLength) {
		*array.At(index) = index + 1
	}
	if first != array.At(0) || *first != 1 || *array.At(pageLength) != pageLength+1 || *array.At(9 * pageLength) != 0 {
		t.Error("an element has moved or changed")
	}
}
