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

// What the fixture has cached: three whole files, and one chunk of a fourth.
var wholeFiles = []string{"data/small", "data/medium", "data/large"}

const (
	partialFile  = "data/partial"
	partialChunk = 3
)

// layDownFormat1 unpacks the fixture into the node, and returns the cache file of each name.
//
// A record holds the inode and ctime of the origin's file and the ctime of the cache file, which
// no archive can restore. So those fields and the path are set to what they are here, and the
// rest of each record stays as the release wrote it.
func layDownFormat1(n *node.Node) map[string]string {
	n.T().Helper()
	unpack(n)
	cacheFiles := map[string]string{}
	editIndex(n, func(id uint64, record []byte) []byte {
		const header = 45
		order := binary.LittleEndian
		pathEnd := header + order.Uint32(record[40:])
		_, name, _ := strings.Cut(string(record[header:pathEnd]), "/origin/")
		cacheFiles[name] = fmt.Sprintf("%s/data/%x/%x", n.Cache, id%16, id)

		path := filepath.Join(n.Origin, name)
		origin, cached := n.Stat(path), n.Stat(cacheFiles[name])
		edited := bytes.Clone(record[:header])
		order.PutUint64(edited[0:], origin.Ino)
		order.PutUint64(edited[16:], uint64(origin.Mtim.Nano()))
		order.PutUint64(edited[24:], uint64(origin.Ctim.Nano()))
		if whole := record[44] == 1; whole {
			order.PutUint64(edited[32:], uint64(cached.Ctim.Nano()))
		}
		order.PutUint32(edited[40:], uint32(len(path)))
		edited = append(edited, path...)
		edited = append(edited, record[pathEnd:len(record)-4]...)
		return order.AppendUint32(edited, crc32.Checksum(edited, crc32.MakeTable(crc32.Castagnoli)))
	})
	return cacheFiles
}

func unpack(n *node.Node) {
	unzipped, err := gzip.NewReader(bytes.NewReader(format1))
	n.Must(err)
	archive := tar.NewReader(unzipped)
	for {
		header, err := archive.Next()
		if errors.Is(err, io.EOF) {
			return
		}
		n.Must(err)
		if header.Typeflag != tar.TypeReg {
			continue
		}
		content, err := io.ReadAll(archive)
		n.Must(err)
		if name, onOrigin := strings.CutPrefix(header.Name, "origin/"); onOrigin {
			n.PutBytes(name, content)
			continue
		}
		path := filepath.Join(n.Cache, strings.TrimPrefix(header.Name, "cache/"))
		n.Must(os.MkdirAll(filepath.Dir(path), 0o700))
		n.Must(os.WriteFile(path, content, 0o600))
		n.Must(os.Chtimes(path, time.Time{}, header.ModTime))
	}
}

// editIndex replaces each record of a cache that has no daemon by what edit returns.
func editIndex(n *node.Node, edit func(id uint64, record []byte) []byte) {
	n.T().Helper()
	db, err := bbolt.Open(filepath.Join(n.Cache, "index"), 0o600, nil)
	n.Must(err)
	defer db.Close()
	n.Must(db.Update(func(tx *bbolt.Tx) error {
		entries := tx.Bucket([]byte("entries"))
		edited := map[string][]byte{}
		err := entries.ForEach(func(key, record []byte) error {
			edited[string(key)] = edit(binary.BigEndian.Uint64(key), bytes.Clone(record))
			return nil
		})
		for key, record := range edited {
			err = errors.Join(err, entries.Put([]byte(key), record))
		}
		return err
	}))
}
