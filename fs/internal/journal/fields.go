package journal

import "encoding/binary"

// Fields writes or reads the fields of a record, so that one function states a layout for both.
// Numbers are varints, and text is its length and its bytes.
type Fields struct {
	Bytes   []byte
	Reading bool
	Err     error
}

// Number is one integer field.
func Number[T ~int | ~int32 | ~int64 | ~uint8 | ~uint16 | ~uint32 | ~uint64 | ~uintptr](f *Fields, value *T) {
	if !f.Reading {
		f.Bytes = binary.AppendUvarint(f.Bytes, uint64(*value))
		return
	}
	number, n := binary.Uvarint(f.Bytes)
	if n <= 0 {
		f.fail()
		return
	}
	*value, f.Bytes = T(number), f.Bytes[n:]
}

// Differences is up to 64 integer fields, which take no room where they equal those of a previous
// row, and little where they are close.
func (f *Fields) Differences(row, previous []int64) {
	var differing uint64
	for i := range row {
		if row[i] != previous[i] {
			differing |= 1 << i
		}
	}
	Number(f, &differing)
	for i := range row {
		var zigzag uint64
		if differing&(1<<i) != 0 {
			difference := row[i] - previous[i]
			zigzag = uint64(difference<<1 ^ difference>>63)
			Number(f, &zigzag)
		}
		row[i] = previous[i] + (int64(zigzag>>1) ^ -int64(zigzag&1))
	}
}

// Flag is one boolean field.
func (f *Fields) Flag(value *bool) {
	var number uint8
	if *value {
		number = 1
	}
	if Number(f, &number); f.Reading {
		*value = number != 0
	}
}

// Text is one string field.
func (f *Fields) Text(value *string) {
	if size := f.length(len(*value)); f.Reading {
		*value, f.Bytes = string(f.Bytes[:size]), f.Bytes[size:]
	} else {
		f.Bytes = append(f.Bytes, *value...)
	}
}

// SimilarText is a string field that leaves out the start and the end which it shares with a previous one.
func (f *Fields) SimilarText(value *string, previous string) {
	var start, end uint32
	text := *value
	shorter := uint32(min(len(text), len(previous)))
	for start < shorter && text[start] == previous[start] {
		start++
	}
	for start+end < shorter && text[len(text)-1-int(end)] == previous[len(previous)-1-int(end)] {
		end++
	}
	middle := text[start : len(text)-int(end)]
	Number(f, &start)
	Number(f, &end)
	f.Text(&middle)
	switch {
	case !f.Reading:
	case uint64(start)+uint64(end) > uint64(len(previous)):
		f.fail()
	default:
		*value = previous[:start] + middle + previous[len(previous)-int(end):]
	}
}

// List is a slice field, whose elements each take at least one byte.
func List[T any](f *Fields, values *[]T, each func(*Fields, *T)) {
	if size := f.length(len(*values)); f.Reading && size > 0 {
		*values = make([]T, size)
	}
	for i := range *values {
		each(f, &(*values)[i])
	}
}

func (f *Fields) length(size int) int {
	if Number(f, &size); f.Reading && (f.Err != nil || size < 0 || size > len(f.Bytes)) {
		f.fail()
		return 0
	}
	return size
}

func (f *Fields) fail() { f.Bytes, f.Err = nil, ErrDamaged }
