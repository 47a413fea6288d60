// Package deflate64 reads zip's method 9, with which Windows compresses files of more than 2 GiB.
//
// It is Deflate (RFC 1951) with three changes: the window is 64 KiB, distance codes 30 and 31 are
// in use, and length code 285 has 16 extra bits. Go's Deflate libraries do not offer it.
package deflate64

import (
	"bufio"
	"errors"
	"io"
	"math/bits"
	"slices"
)

const (
	window      = 64 << 10
	longestCode = 15
	endOfBlock  = 256
	// The sizes of the alphabets, with the codes that only fill the fixed one up.
	literalCodes, distanceCodes = 288, 32
)

var errCorrupt = errors.New("deflate64: corrupt input")

// Reader decompresses one stream at a time. Reset prepares the zero value.
type Reader struct {
	in    *bufio.Reader
	bits  uint64
	count uint // of bits

	out   []byte // the window, and then what has not been read
	given int    // how much of out has been read

	inBlock, lastBlock  bool
	literals, distances code
	// err is kept, so that the steps of decoding need not check each read. Once it is set they get zeros.
	err error
}

// Reset starts a new stream.
func (r *Reader) Reset(in *bufio.Reader) {
	*r = Reader{in: in, out: r.out[:0], literals: r.literals, distances: r.distances}
}

func (r *Reader) Read(p []byte) (int, error) {
	for r.given == len(r.out) {
		if r.err != nil {
			return 0, r.err
		}
		r.out = slices.Delete(r.out, 0, max(0, len(r.out)-window))
		r.given = len(r.out)
		for r.err == nil && len(r.out) < 4*window {
			r.step()
		}
	}
	n := copy(p, r.out[r.given:])
	r.given += n
	return n, nil
}

func (r *Reader) fail(err error) {
	if r.err == nil {
		r.err = err
	}
}

// refill may find the end of the input, which is an error only if more bits are then used.
func (r *Reader) refill() {
	for r.count <= 56 {
		b, err := r.in.ReadByte()
		if err != nil {
			if err != io.EOF {
				r.fail(err)
			}
			return
		}
		r.bits |= uint64(b) << r.count
		r.count += 8
	}
}

// take reads a number of up to 16 bits.
func (r *Reader) take(width uint) int {
	if r.count < width {
		r.refill()
	}
	if r.count < width {
		r.fail(io.ErrUnexpectedEOF)
		return 0
	}
	value := r.bits & (1<<width - 1)
	r.bits >>= width
	r.count -= width
	return int(value)
}

func (r *Reader) symbol(c code) int {
	if r.count < longestCode {
		r.refill()
	}
	entry := c[r.bits&uint64(len(c)-1)]
	if entry.width == 0 {
		r.fail(errCorrupt)
	}
	r.take(uint(entry.width))
	return int(entry.symbol)
}

// step decodes a block's header, a literal or a match.
func (r *Reader) step() {
	if !r.inBlock {
		r.startBlock()
		return
	}
	switch symbol := r.symbol(r.literals); {
	case symbol < endOfBlock:
		r.out = append(r.out, byte(symbol))
	case symbol == endOfBlock:
		r.inBlock = false
	default:
		r.repeat(symbol - endOfBlock - 1)
	}
}

func (r *Reader) repeat(lengthCode int) {
	const shortest, longCode = 3, 28
	length := shortest
	switch {
	case lengthCode < longCode:
		length += r.ranged(lengthCode, 4)
	case lengthCode == longCode:
		length += r.take(16)
	default:
		r.fail(errCorrupt)
	}
	start := len(r.out) - 1 - r.ranged(r.symbol(r.distances), 2)
	if start < 0 {
		r.fail(errCorrupt)
		return
	}
	// A match may be longer than its distance, and then repeats itself.
	for length > 0 {
		n := min(length, len(r.out)-start)
		r.out = append(r.out, r.out[start:start+n]...)
		length -= n
	}
}

// ranged reads the extra bits of a length or a distance. The first two groups of codes have none,
// and each later group has one more than the last.
func (r *Reader) ranged(code, group int) int {
	if code < 2*group {
		return code
	}
	extra := uint(code/group - 1)
	return (group+code%group)<<extra + r.take(extra)
}

func (r *Reader) startBlock() {
	const stored, fixed, dynamic = 0, 1, 2
	if r.lastBlock {
		r.fail(io.EOF)
		return
	}
	r.lastBlock = r.take(1) == 1
	switch r.take(2) {
	case stored:
		r.copyStored()
	case fixed:
		of := func(width uint8, count int) []uint8 { return slices.Repeat([]uint8{width}, count) }
		r.useCodes(slices.Concat(of(8, 144), of(9, 112), of(7, 24), of(8, 8)), of(5, distanceCodes))
	case dynamic:
		r.readCodes()
	default:
		r.fail(errCorrupt)
	}
}

func (r *Reader) copyStored() {
	r.take(r.count % 8)
	length := r.take(16)
	if r.take(16) != length^0xffff {
		r.fail(errCorrupt)
		return
	}
	for range length {
		r.out = append(r.out, byte(r.take(8)))
	}
}

// readCodes reads the widths of a block's two codes, which are themselves coded.
func (r *Reader) readCodes() {
	const repeatLast, fewZeros, manyZeros = 16, 17, 18
	order := [...]uint8{16, 17, 18, 0, 8, 7, 9, 6, 10, 5, 11, 4, 12, 3, 13, 2, 14, 1, 15}
	literals := r.take(5) + 257
	total := literals + r.take(5) + 1
	var widthWidths [len(order)]uint8
	for _, symbol := range order[:r.take(4)+4] {
		widthWidths[symbol] = uint8(r.take(3))
	}
	widthCode := r.build(nil, widthWidths[:])

	widths := make([]uint8, 0, literalCodes+distanceCodes)
	for r.err == nil && len(widths) < total {
		switch symbol := r.symbol(widthCode); {
		case symbol < repeatLast:
			widths = append(widths, uint8(symbol))
		case symbol == fewZeros:
			widths = append(widths, make([]uint8, 3+r.take(3))...)
		case symbol == manyZeros:
			widths = append(widths, make([]uint8, 11+r.take(7))...)
		case len(widths) == 0:
			r.fail(errCorrupt)
		default:
			widths = append(widths, slices.Repeat(widths[len(widths)-1:], 3+r.take(2))...)
		}
	}
	if len(widths) != total {
		r.fail(errCorrupt)
		return
	}
	r.useCodes(widths[:literals], widths[literals:])
}

func (r *Reader) useCodes(literalWidths, distanceWidths []uint8) {
	r.literals = r.build(r.literals, literalWidths)
	r.distances = r.build(r.distances, distanceWidths)
	r.inBlock = true
}

// code is a Huffman code, as a table by the next bits of input. A width of zero is no symbol.
type code []struct {
	symbol uint16
	width  uint8
}

// build makes the canonical code whose symbols have these widths, in the memory of an old one.
func (r *Reader) build(c code, widths []uint8) code {
	longest := slices.Max(widths)
	c = append(c[:0], make(code, 1<<longest)...)
	next := 0
	for width := uint8(1); width <= longest; width++ {
		next *= 2
		for symbol := range widths {
			if widths[symbol] != width {
				continue
			}
			if next >= 1<<width {
				r.fail(errCorrupt)
				return c
			}
			// Codes come highest bit first, and the bits after one may be anything.
			for i := int(bits.Reverse16(uint16(next)) >> (16 - width)); i < len(c); i += 1 << width {
				c[i].symbol, c[i].width = uint16(symbol), width
			}
			next++
		}
	}
	return c
}
