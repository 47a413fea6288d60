package stagein

import (
	"bytes"
	"crypto/sha256"
	"encoding/binary"
	"encoding/gob"
	"os"
	"slices"

	"stagefs/internal/treedir"
)

// fingerprints is a sorted set of hashes, each of a path and its attributes. It tells whether a file has
// changed, and takes 8 bytes for each, however long the names are.
type fingerprints []uint64

func fingerprint(path string, attributes ...int64) uint64 {
	text := make([]byte, 0, 256)
	for _, number := range attributes {
		text = binary.LittleEndian.AppendUint64(text, uint64(number))
	}
	sum := sha256.Sum256(append(text, path...))
	return binary.LittleEndian.Uint64(sum[:])
}

func (f fingerprints) equal(other fingerprints) bool { return slices.Equal(f, other) }

func (f fingerprints) has(wanted uint64) bool {
	_, found := slices.BinarySearch(f, wanted)
	return found
}

// manifest is stored as gob. Damage to it can only make a tree seem changed.
type manifest struct {
	Source       fingerprints // of the source before it was read
	Local        fingerprints // of the copy when it was finished
	Files, Bytes int64        // of the copy's regular files
	Warnings     []string     // about what the copy lacks, which every job is told
}

func readManifest(g treedir.Generation) (m manifest, err error) {
	content, err := os.ReadFile(g.Manifest())
	if err == nil {
		err = gob.NewDecoder(bytes.NewReader(content)).Decode(&m)
	}
	return m, err
}

func (m manifest) write(g treedir.Generation) error {
	var content bytes.Buffer
	if err := gob.NewEncoder(&content).Encode(m); err != nil {
		return err
	}
	return g.WriteManifest(content.Bytes())
}
