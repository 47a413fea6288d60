package cache

import (
	"iter"
	"maps"
	"math/bits"
	"slices"
)

// ChunkSize is the unit in which files are fetched and charged.
const ChunkSize = 1 << 20

// chunkSet is a bitmap that stores only the words in use, as files can be terabytes long.
type chunkSet struct {
	words map[int64]uint64
	count int64
}

func (s *chunkSet) has(chunk int64) bool { return s.words[chunk/64]&(1<<(chunk%64)) != 0 }

func (s *chunkSet) add(chunk int64) { s.addWord(chunk/64, 1<<(chunk%64)) }

func (s *chunkSet) addWord(index int64, word uint64) {
	if s.words == nil {
		s.words = map[int64]uint64{}
	}
	s.count += int64(bits.OnesCount64(word &^ s.words[index]))
	s.words[index] |= word
}

// all yields the chunks in order.
func (s *chunkSet) all() iter.Seq[int64] {
	return func(yield func(int64) bool) {
		for _, index := range slices.Sorted(maps.Keys(s.words)) {
			for word := s.words[index]; word != 0; word &= word - 1 {
				if !yield(index*64 + int64(bits.TrailingZeros64(word))) {
					return
				}
			}
		}
	}
}
