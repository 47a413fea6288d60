// Package unpack turns a tar or zip archive into a directory tree.
//
// Three stages run at once. A fetcher reads the archive ahead in large pieces, one goroutine
// decompresses them, and the caller's goroutine makes the members in the archive's order.
package unpack

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
)

// The limits on an archive. Room limits the size of its tree.
const (
	maxMembers = 20_000_000
	maxPath    = 4095 // bytes in a member's name, or in a link's target
	maxName    = 255  // bytes between two slashes
	maxDepth   = 256
	// maxSparse bounds the sum of the lengths of sparse files. archive/tar gives a hole only as
	// zeros, so skipping one takes time.
	maxSparse = 1 << 40
	// maxWindow is the most history that a zstd or xz stream may ask for. It allows zstd --long=31.
	maxWindow = 2 << 30
)

var errTooMany = fmt.Errorf("it has more than the limit of %d members; split it into several archives", maxMembers)

// Room is asked before anything is written, in whole blocks of 4 KiB, with one file for each inode.
// Its error ends the work and comes back wrapped.
type Room interface {
	// Take asks for more room. The room of a member that a later one replaces is not given back.
	Take(bytes, files int64) error
	// Expect says that the whole tree will take at least this much, so that it can be refused at once.
	Expect(bytes, files int64) error
}

// Options say what to unpack, and where.
type Options struct {
	// Archive gets several aligned reads of 1 MiB at once, and one for each byte. A read that is
	// under way when Extract fails is not waited for, since the origin may be silent.
	Archive io.ReaderAt
	Size    int64
	// Into is an empty directory, which nothing else changes meanwhile.
	Into *os.Root
	Room Room
	// Act, if set, runs the function that touches Into, so that root can act as the job's user.
	Act func(func() error) error
}

// Extract unpacks an archive, whose format it tells by its content. Afterwards the owner can read
// every file, and list and enter every directory. Errors leave it to the caller to name the archive.
func Extract(ctx context.Context, o Options) (warnings []string, err error) {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	archive := newFetcher(ctx, cancel, o.Archive, o.Size)
	tree := newTree(ctx, o.Into, o.Room)

	work := func() error {
		defer tree.closeDirectories()
		if err := extract(ctx, archive, tree); err != nil {
			return err
		}
		return tree.finish()
	}
	if o.Act == nil {
		err = work()
	} else {
		err = o.Act(work)
	}
	if err == nil {
		return tree.warnings(), nil
	}
	// To a decompressor, a failed or cancelled read looks like damage.
	if cause := context.Cause(ctx); cause != nil {
		return nil, cause
	}
	return nil, err
}

func extract(ctx context.Context, archive *fetcher, tree *tree) error {
	if archive.size == 0 {
		return errors.New("it is an empty file; copy or make the archive again")
	}
	head, err := archive.from(0)
	if err != nil {
		return err
	}
	// A tar starts with a member's name, which may look like any other format's mark.
	if startsTar(head) {
		return extractTar(ctx, archive.stream(), archive.size, tree)
	}
	if decompress := decompressorFor(head); decompress != nil {
		return extractCompressedTar(ctx, archive.stream(), decompress, tree)
	}
	if err := refuseOtherFormat(head); err != nil {
		return err
	}
	// A zip is told by its end, since a program may come before it.
	return extractZip(ctx, archive, tree)
}

// streamError is about the archive as a whole. Decompressing runs ahead of writing, so the member
// that was being made when it came is not to blame.
type streamError struct{ error }

var errCut = streamError{errors.New("it is cut short, or is one volume of several; copy it again, or make one whole archive")}

// damaged explains an error from a decompressor or from an archive's reader.
func damaged(err error) error {
	switch {
	case errors.Is(err, io.EOF), errors.Is(err, io.ErrUnexpectedEOF):
		return errCut
	case exceedsWindow(err):
		return streamError{fmt.Errorf("it was compressed with a window of more than the limit of %d GiB; compress it with a smaller one", maxWindow>>30)}
	}
	return streamError{fmt.Errorf("it is damaged (%w); copy or make the archive again", err)}
}
