package stageout

import (
	"archive/zip"
	"errors"
	"strings"
)

// format is what a file's own bytes say about whether it is whole.
type format int

const (
	unknownFormat format = iota
	// brokenZip has lost its end. PyTorch, NumPy and Keras save zip files, whose index comes last.
	brokenZip
	// database is SQLite's, which recovers from a kill by its journal. An older version must not get that journal.
	database
)

func formatOf(s *source) format {
	switch {
	case s.open() != nil:
		return unknownFormat
	case s.has(0, []byte("SQLite format 3\x00")):
		return database
	case !s.has(0, []byte("PK\x03\x04")):
		return unknownFormat
	}
	if _, err := zip.NewReader(s.file, s.version.size); errors.Is(err, zip.ErrFormat) && s.check() == nil {
		return brokenZip
	}
	return unknownFormat
}

// isJournal knows the files beside a SQLite database. They grow like logs, but must leave together with that.
func isJournal(path string) bool {
	return strings.HasSuffix(path, "-wal") || strings.HasSuffix(path, "-shm") || strings.HasSuffix(path, "-journal")
}
