package unpack

import (
	"archive/zip"
	"bufio"
	"bytes"
	"cmp"
	"compress/bzip2"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"math"
	"slices"

	"github.com/klauspost/compress/flate"
	"github.com/klauspost/compress/zstd"
	"github.com/mikelolasagasti/xz"

	"stagefs/internal/sys/diskfile"
)

// The methods that archive/zip has no names for.
const methodBzip2, methodZstd, methodXz = 12, 93, 95

var zipMethods = []uint16{zip.Store, zip.Deflate, methodBzip2, methodZstd, methodXz}

// zipFile is a member, and where its local header is.
type zipFile struct {
	*zip.File
	offset int64
}

// switchedReader lets archive/zip, which keeps the reader that it was opened with, read in another way in each phase.
type switchedReader struct {
	readAt func(p []byte, offset int64) (int, error)
}

func (r *switchedReader) ReadAt(p []byte, offset int64) (int, error) { return r.readAt(p, offset) }

func extractZip(ctx context.Context, archive *fetcher, tree *tree) error {
	if err := checkZipEnd(archive); err != nil {
		return err
	}
	reader := &switchedReader{archive.ReadAt}
	files, err := listZip(reader, archive.size)
	if err != nil {
		return err
	}
	if err := checkZipFiles(files, tree); err != nil {
		return err
	}

	reader.readAt = readForwards(archive.stream())
	contents := produce(ctx, func(to *pipe) error { return decompressZip(files, to) })
	for _, file := range files {
		if err := addZipFile(file.File, contents, tree); err != nil {
			return err
		}
	}
	// The verdict on the last member's checksum follows its data.
	if _, err := contents.peek(); err != io.EOF {
		return err
	}
	return nil
}

// checkZipEnd looks at the records that end a zip, for what archive/zip ignores or finds out too late.
func checkZipEnd(archive *fetcher) error {
	const endLength, locatorLength, end64Length = 22, 20, 56
	tail := make([]byte, min(archive.size, end64Length+locatorLength+endLength+math.MaxUint16))
	if _, err := archive.ReadAt(tail, archive.size-int64(len(tail))); err != nil {
		return err
	}
	end := bytes.LastIndex(tail[:max(0, len(tail)-endLength+4)], []byte("PK\x05\x06"))
	if end < 0 {
		if head, _ := archive.from(0); hasMark(head, "PK") {
			return errCut
		}
		return errUnknownFormat
	}
	disk := uint32(binary.LittleEndian.Uint16(tail[end+4:]))
	if end64 := tail[max(0, end-locatorLength-end64Length):end]; len(end64) > end64Length && hasMark(end64, "PK\x06\x06") {
		disk = binary.LittleEndian.Uint32(end64[16:])
		if binary.LittleEndian.Uint64(end64[32:]) > maxMembers {
			return errTooMany
		}
	}
	if disk != 0 {
		return errors.New("it is one volume of several; join them with zip -s 0 ARCHIVE --out WHOLE")
	}
	return nil
}

// listZip returns the members in the order of their data, so that one pass reads them all.
func listZip(reader *switchedReader, size int64) ([]zipFile, error) {
	listing, err := zip.NewReader(reader, size)
	if err != nil && err != zip.ErrInsecurePath {
		return nil, damaged(err)
	}
	// archive/zip tells where a local header is only by reading it.
	var asked int64
	reader.readAt = func(_ []byte, offset int64) (int, error) {
		asked = offset
		return 0, io.EOF
	}
	files := make([]zipFile, len(listing.File))
	for i, file := range listing.File {
		_, _ = file.DataOffset()
		files[i] = zipFile{file, asked}
	}
	slices.SortStableFunc(files, func(a, b zipFile) int { return cmp.Compare(a.offset, b.offset) })
	return files, nil
}

// checkZipFiles refuses whatever the listing shows that we cannot unpack.
func checkZipFiles(files []zipFile, tree *tree) error {
	const encrypted = 1
	var total, inodes int64
	for _, file := range files {
		switch {
		case file.Flags&encrypted != 0:
			return fmt.Errorf("member %q is encrypted; make an archive without a password", file.Name)
		case !slices.Contains(zipMethods, file.Method):
			return fmt.Errorf("member %q is compressed with method %d, which stagefs cannot unpack; unpack it with 7-Zip, and make it again with zip or tar", file.Name, file.Method)
		case file.UncompressedSize64 > impossible, total > impossible:
			return damaged(errors.New("its sizes are impossible"))
		case zipKind(file.File) == regular:
			total += diskfile.WholeBlocks(int64(file.UncompressedSize64))
			inodes++
		}
	}
	return tree.expect(total, inodes)
}

// readForwards reads a stream at offsets that only grow. A zip bomb's members share their data, and so go back.
func readForwards(from *stream) func([]byte, int64) (int, error) {
	return func(p []byte, offset int64) (int, error) {
		if offset < from.offset {
			return 0, errors.New("it overlaps another member")
		}
		if err := from.skip(offset - from.offset); err != nil {
			return 0, err
		}
		return io.ReadFull(from, p)
	}
}

func addZipFile(file *zip.File, contents *stream, tree *tree) error {
	m := zipMember(file)
	switch m.kind {
	case regular:
		m.content = contents.pass
	case symlink:
		// One byte too many is enough for the tree to refuse it.
		err := contents.pass(min(m.size, maxPath+1), func(data []byte, _ int64) error {
			m.target += string(data)
			return nil
		})
		if err != nil {
			return err
		}
	}
	return tree.add(m)
}

// decompressZip puts the contents of all but directories in the pipe, one after another.
func decompressZip(files []zipFile, to *pipe) error {
	decoders := zipDecoders{input: bufio.NewReaderSize(nil, inputBuffer)}
	for _, file := range files {
		if zipKind(file.File) == directory {
			continue
		}
		if err := decoders.decompress(file.File, to); err != nil {
			return damaged(fmt.Errorf("member %q: %w", file.Name, err))
		}
	}
	return nil
}

// zipDecoders are kept from one member to the next, since making one costs more than a small file does.
type zipDecoders struct {
	input   *bufio.Reader
	deflate io.ReadCloser
	zstd    *zstd.Decoder
	xz      *xz.Reader
}

func (d *zipDecoders) decompress(file *zip.File, to *pipe) error {
	raw, err := file.OpenRaw()
	if err != nil {
		return err
	}
	if file.CompressedSize64 == 0 && file.UncompressedSize64 == 0 {
		return nil
	}
	content, err := d.open(file.Method, raw)
	if err != nil {
		return err
	}
	sum := crc32.NewIEEE()
	content = io.TeeReader(content, sum)
	size, err := to.ReadFrom(io.LimitReader(content, int64(file.UncompressedSize64)))
	if err != nil {
		return err
	}
	excess, err := io.CopyN(io.Discard, content, 1)
	switch {
	case uint64(size) != file.UncompressedSize64, excess > 0:
		return errors.New("its length is not the one listed")
	case err != io.EOF:
		return err
	case sum.Sum32() != file.CRC32:
		return zip.ErrChecksum
	}
	return nil
}

func (d *zipDecoders) open(method uint16, raw io.Reader) (_ io.Reader, err error) {
	d.input.Reset(raw)
	switch method {
	case zip.Deflate:
		if d.deflate == nil {
			d.deflate = flate.NewReader(d.input)
		}
		return d.deflate, d.deflate.(flate.Resetter).Reset(d.input, nil)
	case methodBzip2:
		return bzip2.NewReader(d.input), nil
	case methodZstd:
		if d.zstd == nil {
			// With one goroutine it starts none of its own, and so needs no closing.
			d.zstd, err = newZstd(d.input, 1)
			return d.zstd, err
		}
		return d.zstd, d.zstd.Reset(d.input)
	case methodXz:
		if d.xz == nil {
			d.xz, err = xz.NewReader(d.input, maxWindow)
			return d.xz, err
		}
		return d.xz, d.xz.Reset(d.input)
	}
	return raw, nil
}
