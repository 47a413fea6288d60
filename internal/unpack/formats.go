package unpack

import (
	"bufio"
	"bytes"
	"compress/bzip2"
	"errors"
	"fmt"
	"io"

	"github.com/klauspost/compress/gzip"
	"github.com/klauspost/compress/zstd"
	"github.com/mikelolasagasti/xz"
)

const formatAdvice = "make a tar (plain, gzip, zstd, bzip2 or xz) or a zip of the files"

var errUnknownFormat = errors.New("it is neither a tar nor a zip archive; " + formatAdvice)

// otherFormats are those that people may take for one of ours, each with the bytes that it starts with.
var otherFormats = []struct{ mark, name string }{
	{"7z\xbc\xaf\x27\x1c", "a 7z archive"},
	{"Rar!\x1a\x07", "a RAR archive"},
	{"hsqs", "a SquashFS image"},
	{"07070", "a cpio archive"},
	{"!<arch>\n", "an ar archive"},
	{"\x89HDF", "an HDF5 file"},
	{"\x04\x22\x4d\x18", "compressed with lz4"},
	{"\x02\x21\x4c\x18", "compressed with lz4"},
	{"LZIP", "compressed with lzip"},
	{"\x89LZO", "compressed with lzop"},
	{"\x5d\x00\x00", "compressed with lzma"},
	{"\x1f\x9d", "compressed with compress"},
}

func hasMark(head []byte, mark string) bool { return bytes.HasPrefix(head, []byte(mark)) }

func refuseOtherFormat(head []byte) error {
	for _, format := range otherFormats {
		if hasMark(head, format.mark) {
			return fmt.Errorf("it is %s, which stagefs cannot unpack; %s", format.name, formatAdvice)
		}
	}
	return nil
}

// decompressor puts every member of a compressed file in a pipe, and checks their checksums.
// It allows zeros after the last one, with which tape blocking pads a file.
type decompressor func(from *bufio.Reader, to *pipe) error

// decompressorFor returns nil for a file that is not compressed in a way that we know.
func decompressorFor(head []byte) decompressor {
	// pzstd starts with a skippable frame, which has sixteen marks.
	skippable := head[0]&0xf0 == 0x50 && hasMark(head[1:], "\x2a\x4d\x18")
	switch {
	case hasMark(head, "\x1f\x8b"):
		return decompressGzip
	case hasMark(head, "\x28\xb5\x2f\xfd"), skippable:
		return decompressZstd
	case hasMark(head, "BZh"):
		return decompressBzip2
	case hasMark(head, "\xfd7zXZ\x00"):
		return decompressXz
	}
	return nil
}

func decompressGzip(from *bufio.Reader, to *pipe) error {
	var member gzip.Reader
	for {
		if err := member.Reset(from); err != nil {
			return err
		}
		member.Multistream(false)
		if _, err := to.ReadFrom(&member); err != nil {
			return err
		}
		if next, err := from.Peek(1); err != nil || next[0] == 0 {
			return skipPadding(from)
		}
	}
}

func decompressZstd(from *bufio.Reader, to *pipe) error {
	decoder, err := newZstd(from, 2)
	if err != nil {
		return err
	}
	defer decoder.Close()
	_, err = to.ReadFrom(decoder)
	if errors.Is(err, zstd.ErrMagicMismatch) {
		return skipPadding(from)
	}
	return err
}

func newZstd(from io.Reader, goroutines int) (*zstd.Decoder, error) {
	// With low memory the decoder moves its whole window for each megabyte, which takes minutes after zstd --long.
	return zstd.NewReader(from, zstd.WithDecoderLowmem(false),
		zstd.WithDecoderMaxWindow(maxWindow), zstd.WithDecoderConcurrency(goroutines))
}

func decompressBzip2(from *bufio.Reader, to *pipe) error {
	_, err := to.ReadFrom(bzip2.NewReader(from))
	if errors.Is(err, bzip2.StructuralError("bad magic value in continuation file")) {
		return skipPadding(from)
	}
	return err
}

func decompressXz(from *bufio.Reader, to *pipe) error {
	decoder, err := xz.NewReader(from, maxWindow)
	if err != nil {
		return err
	}
	_, err = to.ReadFrom(decoder)
	return err
}

func exceedsWindow(err error) bool {
	return errors.Is(err, zstd.ErrWindowSizeExceeded) || errors.Is(err, zstd.ErrDecoderSizeExceeded) || errors.Is(err, xz.ErrMemlimit)
}

func skipPadding(from io.ByteReader) error {
	for {
		b, err := from.ReadByte()
		switch {
		case err == io.EOF:
			return nil
		case err != nil:
			return err
		case b != 0:
			return errors.New("other data follows the compressed data")
		}
	}
}
