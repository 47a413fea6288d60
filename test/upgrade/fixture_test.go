package upgrade

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	_ "embed"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"os"
	"path/filepath"
	"strings"
	"time"

	"go.etcd.io/bbolt"

	"stagefs/test/node"
)

// format1 is a cache that release c8e2907 wrote, with its origin; see make-format1.sh.
//
//go:embed testdata/format1.tar.gz
var format1 []byte

// format2 is the same for release ac7d043. It also has a pin, the record of a static directory, and
// outputs that were not staged out; see make-format2.sh.
//
//go:embed testdata/format2.tar.gz
var format2 []byte

// What each fixture has cached: three whole files, and one chunk of a fourth.
var wholeFiles = []string{"data/small", "data/medium", "data/large"}

const (
	partialFile  = "data/partial"
	partialChunk = 3
)

// The layout of a record; see package cache/internal/store.
const (
	flagsAt    = 44
	pathAt     = 45
	flagSummed = 2
	flagPinned = 4
)

var order = binary.LittleEndian

func pathOf(record []byte) string { return string(record[pathAt:][:order.Uint32(record[40:])]) }

func isDirectoryRecord(record []byte) bool { return strings.Contains(pathOf(record), "\x00") }

func cacheFile(n *node.Node, id uint64) string {
	return fmt.Sprintf("%s/data/%x/%x", n.Cache, id%16, id)
}

// layDown unpacks a fixture into the node, and returns the cache file of each name.
//
// A record holds the inode and ctime of the origin's file and the ctime of the cache file, which
// no archive can restore. So those fields and the path are set to what they are here, and the
// rest of each record stays as the release wrote it.
func layDown(n *node.Node, fixture []byte) map[string]string {
	n.T().Helper()
	made := unpack(n, fixture)
	moveToToday(n, made)
	cacheFiles := map[string]string{}
	editIndex(n, func(id uint64, record []byte) []byte {
		_, name, _ := strings.Cut(pathOf(record), "/origin/")
		cacheFiles[name] = cacheFile(n, id)
		path := filepath.Join(n.Origin, name)
		edited := bytes.Clone(record[:pathAt])
		if !isDirectoryRecord(record) {
			origin := n.Stat(path)
			order.PutUint64(edited[0:], origin.Ino)
			order.PutUint64(edited[16:], uint64(origin.Mtim.Nano()))
			order.PutUint64(edited[24:], uint64(origin.Ctim.Nano()))
		}
		if hasCtime := order.Uint64(record[32:]) != 0; hasCtime {
			cached := n.Stat(cacheFiles[name])
			order.PutUint64(edited[32:], uint64(cached.Ctim.Nano()))
		}
		order.PutUint32(edited[40:], uint32(len(path)))
		edited = append(edited, path...)
		edited = append(edited, record[pathAt+len(pathOf(record)):len(record)-4]...)
		return order.AppendUint32(edited, crc32.Checksum(edited, crc32.MakeTable(crc32.Castagnoli)))
	})
	return cacheFiles
}

// unpack returns when the fixture was made.
func unpack(n *node.Node, fixture []byte) (made time.Time) {
	unzipped, err := gzip.NewReader(bytes.NewReader(fixture))
	n.Must(err)
	archive := tar.NewReader(unzipped)
	for {
		header, err := archive.Next()
		if errors.Is(err, io.EOF) {
			return made
		}
		n.Must(err)
		content, err := io.ReadAll(archive)
		n.Must(err)
		if header.Name == "cache/index" {
			made = header.ModTime
		}
		originName, onOrigin := strings.CutPrefix(header.Name, "origin/")
		path := filepath.Join(n.Cache, strings.TrimPrefix(header.Name, "cache/"))
		switch isFile := header.Typeflag == tar.TypeReg; {
		case onOrigin && isFile:
			n.PutBytes(originName, content)
		case isFile:
			n.Must(os.MkdirAll(filepath.Dir(path), 0o700))
			n.Must(os.WriteFile(path, content, 0o600))
			n.Must(os.Chtimes(path, time.Time{}, header.ModTime))
		case !onOrigin:
			n.Must(os.MkdirAll(path, 0o700))
			n.Must(os.Chmod(path, header.FileInfo().Mode()))
		}
	}
}

// moveToToday makes each copy younger by the fixture's age in whole days. A copy's id is the time of
// its making, and using one that is a week old reads a byte of the origin, which would count as a fetch.
func moveToToday(n *node.Node, made time.Time) {
	age := time.Since(made).Truncate(24 * time.Hour)
	rewriteIndex(n, func(id uint64, record []byte) (uint64, []byte) {
		newID := id + uint64(age.Microseconds())
		stamp := time.Unix(n.Stat(cacheFile(n, id)).Mtim.Sec, 0)
		n.Must(os.Rename(cacheFile(n, id), cacheFile(n, newID)))
		n.Must(os.Chtimes(cacheFile(n, newID), time.Time{}, stamp.Add(age)))
		return newID, record
	})
}

// editIndex replaces each record of a cache that has no daemon by what edit returns.
func editIndex(n *node.Node, edit func(id uint64, record []byte) []byte) {
	n.T().Helper()
	rewriteIndex(n, func(id uint64, record []byte) (uint64, []byte) { return id, edit(id, record) })
}

func rewriteIndex(n *node.Node, edit func(id uint64, record []byte) (uint64, []byte)) {
	n.T().Helper()
	db, err := bbolt.Open(filepath.Join(n.Cache, "index"), 0o600, nil)
	n.Must(err)
	defer db.Close()
	n.Must(db.Update(func(tx *bbolt.Tx) error {
		entries := tx.Bucket([]byte("entries"))
		old := map[uint64][]byte{}
		err := entries.ForEach(func(key, record []byte) error {
			old[binary.BigEndian.Uint64(key)] = bytes.Clone(record)
			return nil
		})
		for id, record := range old {
			newID, edited := edit(id, record)
			err = errors.Join(err, entries.Delete(binary.BigEndian.AppendUint64(nil, id)))
			err = errors.Join(err, entries.Put(binary.BigEndian.AppendUint64(nil, newID), edited))
		}
		return err
	}))
}
