package unpack

import (
	"archive/tar"
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"strconv"
	"strings"

	"stagefs/internal/sys/diskfile"
)

const (
	tarBlock = 512
	// sampleSize is how much of a plain tar is unpacked before the size of its tree is estimated.
	sampleSize = 16 << 20
	// inputBuffer is what a decompressor reads at a time.
	inputBuffer = 64 << 10

	// GNU tar's types that archive/tar has no names for.
	typeDumpDir, typeContinuation, typeVolumeLabel = 'D', 'M', 'V'
)

var errVolumes = errors.New("it is one volume of several; make one whole archive")

// startsTar reports whether a file starts with a member, or with the end of an empty archive.
func startsTar(head []byte) bool {
	return len(head) >= tarBlock && (isTarHeader(head[:tarBlock]) || diskfile.IsZero(head[:tarBlock]))
}

// isTarHeader goes by the checksum, since the oldest format has no mark. Some tars add signed bytes.
func isTarHeader(block []byte) bool {
	const sumStart, sumEnd = 148, 156
	stated, err := strconv.ParseInt(strings.Trim(string(block[sumStart:sumEnd]), " \x00"), 8, 64)
	if err != nil {
		return false
	}
	var unsigned, signed int64
	for i, b := range block {
		if sumStart <= i && i < sumEnd {
			b = ' '
		}
		unsigned += int64(b)
		signed += int64(int8(b))
	}
	return stated == unsigned || stated == signed
}

func extractCompressedTar(ctx context.Context, compressed *stream, decompress decompressor, tree *tree) error {
	plain := produce(ctx, func(to *pipe) error {
		if err := decompress(bufio.NewReaderSize(compressed, inputBuffer), to); err != nil {
			return damaged(err)
		}
		return nil
	})
	head, err := plain.peek()
	if err != nil && err != io.EOF {
		return err
	}
	if !startsTar(head) {
		return errors.New("it is compressed, but what it holds is not a tar archive; " + formatAdvice)
	}
	return extractTar(ctx, plain, 0, tree)
}

// tarReader lets archive/tar read the headers, while files' data goes straight from the stream to the disk.
type tarReader struct {
	ctx     context.Context
	stream  *stream
	headers *tar.Reader
	// bypassed is how much of the present member was taken from the stream without archive/tar.
	bypassed int64
	sparse   int64 // the sum of the lengths of sparse files
}

// Read is for archive/tar, which reads what was bypassed only to discard it. It never gives io.EOF,
// which archive/tar would take for a proper end between two members.
func (r *tarReader) Read(p []byte) (int, error) {
	if r.bypassed > 0 {
		n := min(r.bypassed, int64(len(p)))
		r.bypassed -= n
		return int(n), nil
	}
	n, err := r.stream.Read(p)
	if err == io.EOF {
		return n, io.ErrUnexpectedEOF
	}
	return n, err
}

// explain is for an error from archive/tar, which passes the stream's own on.
func (r *tarReader) explain(err error) error {
	switch {
	case errors.As(err, new(streamError)):
		return err
	case strings.HasSuffix(err.Error(), "too long"): // archive/tar exports only one of these errors.
		return errors.New("a member's header or list of holes is longer than the limit of 1 MiB; make the archive without --sparse and --xattrs")
	}
	return damaged(err)
}

// extractTar unpacks a stream. Its size is zero if it is not known.
func extractTar(ctx context.Context, from *stream, size int64, tree *tree) error {
	r := &tarReader{ctx: ctx, stream: from}
	r.headers = tar.NewReader(r)
	estimated := size == 0
	for {
		header, err := r.headers.Next()
		if err == io.EOF {
			return r.checkRest(from.offset == 2*tarBlock)
		}
		if err != nil && err != tar.ErrInsecurePath {
			return r.explain(err)
		}
		if err := r.add(header, tree); err != nil {
			return err
		}
		if !estimated && from.offset >= sampleSize {
			estimated = true
			if err := tree.expect(estimateRest(tree.bytes, from.offset, size), 0); err != nil {
				return err
			}
		}
	}
}

// estimateRest is a low estimate of the room that the rest of a plain tar takes. Its size alone
// does not tell, since the headers of links and empty files take no blocks.
func estimateRest(taken, read, size int64) int64 {
	const margin = 0.9
	share := min(1, float64(taken)/float64(read))
	return diskfile.WholeBlocks(int64(margin * share * float64(size-read)))
}

func (r *tarReader) add(header *tar.Header, tree *tree) error {
	m := member{name: header.Name, target: header.Linkname, mode: uint32(header.Mode), mtime: header.ModTime}
	switch header.Typeflag {
	case typeContinuation:
		return errVolumes
	case tar.TypeXGlobalHeader, typeVolumeLabel:
		if header.PAXRecords["GNU.volume.filename"] != "" {
			return errVolumes
		}
		return nil
	case tar.TypeDir, typeDumpDir:
		m.kind = directory
	case tar.TypeSymlink:
		m.kind = symlink
	case tar.TypeLink:
		m.kind = hardLink
	case tar.TypeFifo:
		m.kind = fifo
	case tar.TypeChar, tar.TypeBlock:
		m.kind = device
	default: // As POSIX asks, a type that is not known is a regular file.
		return r.addFile(m, header, tree)
	}
	return tree.add(m)
}

func (r *tarReader) addFile(m member, header *tar.Header, tree *tree) error {
	m.size = header.Size
	switch {
	case strings.HasSuffix(m.name, "/"): // Old tars mark a directory in no other way.
		m.kind = directory
	case isSparse(header):
		if m.size > maxSparse-r.sparse {
			return fmt.Errorf("its sparse files are longer than the limit of %d TiB in all; leave %q out", maxSparse>>40, m.name)
		}
		r.sparse += m.size
		m.sparse, m.content = true, r.passSparse
	default:
		r.bypassed = m.size
		m.content = r.stream.pass
	}
	return tree.add(m)
}

func isSparse(header *tar.Header) bool {
	records := header.PAXRecords
	return header.Typeflag == tar.TypeGNUSparse || records["GNU.sparse.major"] != "" || records["GNU.sparse.map"] != ""
}

// passSparse gives write every run of blocks that are not all zeros.
func (r *tarReader) passSparse(size int64, write writeFunc) error {
	buffer := make([]byte, min(size, inputBuffer))
	for offset := int64(0); offset < size; offset += inputBuffer {
		if err := r.ctx.Err(); err != nil {
			return err
		}
		data := buffer[:min(size-offset, inputBuffer)]
		before := r.stream.offset
		if _, err := io.ReadFull(r.headers, data); err != nil {
			return r.explain(err)
		}
		if r.stream.offset == before { // All of it lies in a hole.
			continue
		}
		if err := diskfile.WriteNonzero(data, offset, write); err != nil {
			return err
		}
	}
	return nil
}

// checkRest reads what follows the end of the archive, so that a compressor's checksum is checked.
// Padding, an index or a signature may follow. A member may not, since it would be lost: zeros
// that have overwritten a header look just like the end.
func (r *tarReader) checkRest(empty bool) error {
	buffer := make([]byte, tarBlock)
	for {
		n, err := io.ReadFull(r.stream, buffer)
		switch {
		case n == tarBlock && isTarHeader(buffer):
			return errors.New("members follow its end, so it is damaged or was joined with cat; make it again, or join with tar -A")
		case empty && !diskfile.IsZero(buffer[:n]): // Disk images start with zeros too.
			return errUnknownFormat
		case err == io.EOF, err == io.ErrUnexpectedEOF:
			return nil
		case err != nil:
			return err
		}
	}
}
