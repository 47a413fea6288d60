package lean

const pageLength = 1024

// Array is an endless array. Its elements never move, and cost the garbage collector and the
// allocator nothing each, so they can refer to one another by index. The zero value is all zeros.
type Array[T any] struct{ pages []*[pageLength]T }

// At returns an element. The array takes memory for it and for all before it.
func (a *Array[T]) At(index uint32) *T {
	page := int(index / pageLength)
	for len(a.pages) <= page {
		a.pages = append(a.pages, new([pageLength]T))
	}
	return &a.pages[page][index%pageLength]
}
