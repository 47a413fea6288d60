package unpack

import (
	"context"
	"io"
)

// stream is a sequence of bytes that can be used where they lie, without a copy.
type stream struct {
	next   func() ([]byte, error) // a piece, which is valid until the next call
	rest   []byte
	err    error
	offset int64 // how many bytes have been passed
}

// peek returns the rest of the present piece, which is never empty, and does not pass it.
func (s *stream) peek() ([]byte, error) {
	for len(s.rest) == 0 && s.err == nil {
		s.rest, s.err = s.next()
	}
	return s.rest, s.err
}

// borrow passes up to n bytes, which are valid until the next call.
func (s *stream) borrow(n int64) ([]byte, error) {
	data, err := s.peek()
	if err != nil {
		return nil, err
	}
	data = data[:min(n, int64(len(data)))]
	s.rest = s.rest[len(data):]
	s.offset += int64(len(data))
	return data, nil
}

func (s *stream) Read(p []byte) (int, error) {
	data, err := s.borrow(int64(len(p)))
	return copy(p, data), err
}

// pass gives exactly n bytes to use, piece by piece, with each one's offset among them.
func (s *stream) pass(n int64, use writeFunc) error {
	for done := int64(0); done < n; {
		data, err := s.borrow(n - done)
		if err == io.EOF {
			return errCut
		}
		if err != nil {
			return err
		}
		if err := use(data, done); err != nil {
			return err
		}
		done += int64(len(data))
	}
	return nil
}

func (s *stream) skip(n int64) error {
	return s.pass(n, func([]byte, int64) error { return nil })
}

const (
	// pieceSize lets decompressed data be written while it is still in the processor's cache.
	pieceSize = 256 << 10
	// pipePieces lets the decompressor go on while a run of small files is made.
	pipePieces = 16
)

// pipe carries bytes from the goroutine that decompresses them to a stream.
type pipe struct {
	ctx         context.Context
	full, empty chan []byte
	piece       []byte
}

// produce runs fill in a goroutine. The stream gives what fill puts in the pipe, and then its
// error or io.EOF. Every piece but the last is full.
func produce(ctx context.Context, fill func(*pipe) error) *stream {
	// Both channels have room for every piece, so a send never waits.
	p := &pipe{ctx: ctx, full: make(chan []byte, pipePieces), empty: make(chan []byte, pipePieces)}
	for range pipePieces {
		p.empty <- make([]byte, 0, pieceSize)
	}
	end := io.EOF
	go func() {
		defer close(p.full)
		if err := fill(p); err != nil {
			end = err
		} else if len(p.piece) > 0 {
			p.full <- p.piece
		}
	}()
	var lent []byte
	return &stream{next: func() ([]byte, error) {
		if lent != nil {
			p.empty <- lent[:0]
		}
		if lent = <-p.full; lent == nil {
			return nil, end
		}
		return lent, ctx.Err()
	}}
}

// ReadFrom puts all that r gives in the pipe.
func (p *pipe) ReadFrom(r io.Reader) (total int64, err error) {
	for err == nil {
		if p.piece == nil {
			select {
			case p.piece = <-p.empty:
			case <-p.ctx.Done():
				return total, p.ctx.Err()
			}
		}
		var n int
		n, err = r.Read(p.piece[len(p.piece):pieceSize])
		total += int64(n)
		p.piece = p.piece[:len(p.piece)+n]
		if len(p.piece) == pieceSize {
			p.full <- p.piece
			p.piece = nil
		}
	}
	if err == io.EOF {
		return total, nil
	}
	return total, err
}
