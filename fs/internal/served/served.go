// Package served remembers which parts of one version of a file the kernel has been given. When the
// file changes elsewhere, its readers may go on with the new version only if those parts are the same.
package served

import (
	"hash/crc32"
	"maps"

	"stagefs/cache"
	"stagefs/internal/origin"
)

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// Fingerprint stands for the bytes that a range of a file had.
type Fingerprint struct {
	Offset int64
	Length int
	sum    uint32
}

// FingerprintOf takes the fingerprint of data, which was at that offset.
func FingerprintOf(off int64, data []byte) Fingerprint {
	return Fingerprint{off, len(data), crc32.Checksum(data, castagnoli)}
}

// sampleSize is how much of a fetch is fingerprinted as a sample.
const sampleSize = 32 << 10

// SampleOf takes the fingerprint of the start of data.
func SampleOf(off int64, data []byte) Fingerprint {
	return FingerprintOf(off, data[:min(len(data), sampleSize)])
}

// Record is what has been served of one file. It is not safe for concurrent use.
type Record struct {
	everything bool             // what was served is not known, so all of it may have been
	chunks     map[int64]uint64 // a bitmap, by word
	// The first and the latest fetch tell a rewrite that is longer from growth, even without a copy.
	first, latest Fingerprint
	// proofs are the chunks that were compared at the last change. Their copy went with that version.
	proofs Proofs
}

// Proofs are the fingerprints of whole chunks, by number.
type Proofs map[int64]Fingerprint

// New starts a record. With everything, any part of the file may have been served before.
func New(everything bool) *Record { return &Record{everything: everything} }

// Empty reports whether nothing has been served.
func (r *Record) Empty() bool { return !r.everything && len(r.chunks) == 0 }

// Has reports whether a range is noted already.
func (r *Record) Has(off, end int64) bool {
	for chunk := off / cache.ChunkSize; !r.everything && chunk*cache.ChunkSize < end; chunk++ {
		if r.chunks[chunk/64]&(1<<(chunk%64)) == 0 {
			return false
		}
	}
	return true
}

// Add notes that a range has been served.
func (r *Record) Add(off, end int64) {
	if r.chunks == nil {
		r.chunks = map[int64]uint64{}
	}
	for chunk := off / cache.ChunkSize; chunk*cache.ChunkSize < end; chunk++ {
		r.chunks[chunk/64] |= 1 << (chunk % 64)
	}
}

// Sample notes what a fetch found.
func (r *Record) Sample(sample Fingerprint) {
	if r.first.Length == 0 {
		r.first = sample
	}
	r.latest = sample
}

// Samples lists the samples.
func (r *Record) Samples() []Fingerprint {
	switch {
	case r.first.Length == 0:
		return nil
	case r.first == r.latest:
		return []Fingerprint{r.first}
	}
	return []Fingerprint{r.first, r.latest}
}

// Proofs gives a copy of the proofs, for the next comparison to start from.
func (r *Record) Proofs() Proofs {
	proofs := Proofs{}
	maps.Copy(proofs, r.proofs)
	return proofs
}

// SetProofs keeps the proofs that a comparison has found to hold.
func (r *Record) SetProofs(proofs Proofs) { r.proofs = proofs }

// CoveredBy reports whether there is a proof for all that was served of a file of that size.
func (r *Record) CoveredBy(proofs Proofs, size int64) bool {
	proven := func(chunk int64) bool {
		return int64(proofs[chunk].Length) >= min(cache.ChunkSize, size-chunk*cache.ChunkSize)
	}
	for chunk := int64(0); r.everything && chunk*cache.ChunkSize < size; chunk++ {
		if !proven(chunk) {
			return false
		}
	}
	for word, bits := range r.chunks {
		for bit := range int64(64) {
			if bits&(1<<bit) != 0 && !proven(word*64+bit) {
				return false
			}
		}
	}
	return true
}

// StillIn reports whether a file has the bytes that those fingerprints stand for.
func StillIn(c origin.Caller, file *origin.File, prints []Fingerprint) (bool, error) {
	for _, print := range prints {
		data, err := file.Read(c, print.Offset, print.Length, origin.AsKnown)
		if err != nil {
			return false, err
		}
		same := FingerprintOf(print.Offset, data.Bytes) == print
		data.Free()
		if !same {
			return false, nil
		}
	}
	return true, nil
}
