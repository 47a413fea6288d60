package trace

import (
	"bytes"
	"compress/gzip"
	"errors"
	"io"
	"io/fs"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/google/renameio/v2"

	"stagefs/cache"
	"stagefs/fs/internal/journal"
)

// A trace file is gzip, whose checksum shows damage. Inside are the line in magic, a count, and for
// each entry its kind, chunk, bytes and path, encoded as the journal's fields are.
const (
	magic  = "stagefs trace 1\n"
	suffix = ".trace"

	// maxUnpacked bounds the memory that a damaged file can take.
	maxUnpacked = 32 << 20
	// maxTotal is what all the traces in a directory may take together.
	maxTotal = 64 << 20
	// A trace that is still in use is touched now and then, so that it is not the first to be pruned.
	touchAfter = 24 * time.Hour
)

var errDamaged = errors.New("the trace is damaged")

func entryFields(f *journal.Fields, e *Entry) {
	journal.Number(f, &e.Kind)
	journal.Number(f, &e.Chunk)
	journal.Number(f, &e.Bytes)
	f.Text(&e.Path)
}

func (e Entry) valid() bool {
	plainPath := filepath.IsLocal(e.Path) && filepath.Clean(e.Path) == e.Path
	knownKind := Lookup <= e.Kind && e.Kind <= Read
	return knownKind && plainPath && e.Chunk >= 0 && e.Chunk < math.MaxInt64/cache.ChunkSize && e.Bytes >= 0 && e.Bytes <= cache.ChunkSize
}

// Load reads a trace. It may hang, since the file is usually on network storage.
func Load(path string) (entries []Entry, err error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	unpacked, err := gzip.NewReader(file)
	if err != nil {
		return nil, err
	}
	raw, err := io.ReadAll(io.LimitReader(unpacked, maxUnpacked))
	if err != nil {
		return nil, err
	}
	body, known := bytes.CutPrefix(raw, []byte(magic))
	count := journal.ReadID(&journal.Fields{Bytes: body, Reading: true})
	if !known || count > MaxEntries {
		return nil, errDamaged
	}
	fields := journal.Fields{Bytes: body, Reading: true}
	journal.List(&fields, &entries, entryFields)
	if fields.Err != nil || slices.ContainsFunc(entries, func(e Entry) bool { return !e.valid() }) {
		return nil, errDamaged
	}
	return entries, nil
}

// Touch marks a trace as still in use.
func Touch(path string) {
	if info, err := os.Stat(path); err == nil && time.Since(info.ModTime()) > touchAfter {
		_ = os.Chtimes(path, time.Time{}, time.Now())
	}
}

// Save replaces a trace, and then removes the oldest in its directory until the rest fit.
func Save(path string, entries []Entry) error {
	fields := journal.Fields{Bytes: []byte(magic)}
	journal.List(&fields, &entries, entryFields)
	var packed bytes.Buffer
	packer, _ := gzip.NewWriterLevel(&packed, gzip.BestSpeed)
	_, _ = packer.Write(fields.Bytes)
	_ = packer.Close()

	dir := filepath.Dir(path)
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return err
	}
	if err := renameio.WriteFile(path, packed.Bytes(), 0o600, renameio.WithTempDir(dir)); err != nil {
		return err
	}
	prune(dir)
	return nil
}

// isTrace includes the temporary file that a kill in Save leaves behind, so that it is pruned in
// its turn. Its name is a dot, the trace's name and a number.
func isTrace(name string) bool {
	if strings.HasPrefix(name, ".") {
		name = strings.TrimRight(name, "0123456789")
	}
	return strings.HasSuffix(name, suffix)
}

func prune(dir string) {
	listed, _ := os.ReadDir(dir)
	var traces []fs.FileInfo
	for _, entry := range listed {
		if !isTrace(entry.Name()) {
			continue
		}
		if info, err := entry.Info(); err == nil && info.Mode().IsRegular() {
			traces = append(traces, info)
		}
	}
	slices.SortFunc(traces, func(a, b fs.FileInfo) int { return b.ModTime().Compare(a.ModTime()) })
	const leastSize = 64 << 10 // This also keeps their number down to a thousand.
	total := int64(0)
	for _, info := range traces {
		total += max(info.Size(), leastSize)
		if total >= maxTotal {
			_ = os.Remove(filepath.Join(dir, info.Name()))
		}
	}
}
