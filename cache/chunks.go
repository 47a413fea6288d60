package cache

import "math/bits"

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

// first is the lowest chunk in the set, or -1. A nil set has every chunk.
func (s *chunkSet) first() int64 {
	if s == nil {
		return 0
	}
	first := int64(-1)
	for index, word := range s.words {
		if chunk := index*64 + int64(bits.TrailingZeros64(word)); word != 0 && (first < 0 || chunk < first) {
			first = chunk
		}
	}
	return first
}
