package unpack

import (
	"context"
	"fmt"
	"io"
)

const (
	chunkSize = 1 << 20
	// readers is enough to fill a link that is several times as fast as one call. Each takes a thread.
	readers = 8
	// readAhead is in chunks. It is larger than readers, so that one slow call does not idle the rest.
	readAhead = 16
)

// fetcher reads an archive in chunks, ahead of the one goroutine at a time that uses it.
type fetcher struct {
	ctx      context.Context
	size     int64
	requests chan *chunk
	chunks   map[int64]*chunk // by index: requested, and not yet passed by the stream
	spare    [][]byte
}

type chunk struct {
	offset int64
	data   []byte
	ready  chan struct{}
}

// newFetcher starts readers that last as long as ctx. It calls fail, which must end ctx, if a read fails.
func newFetcher(ctx context.Context, fail func(error), archive io.ReaderAt, size int64) *fetcher {
	requests := make(chan *chunk, readAhead)
	read := func() {
		for ctx.Err() == nil {
			select {
			case <-ctx.Done():
			case c := <-requests:
				if err := c.read(archive); err != nil {
					fail(err)
				}
			}
		}
	}
	for range min(readers, size/chunkSize+1) {
		go read()
	}
	return &fetcher{ctx: ctx, size: size, requests: requests, chunks: map[int64]*chunk{}}
}

func (c *chunk) read(archive io.ReaderAt) error {
	n, err := archive.ReadAt(c.data, c.offset)
	switch {
	case n == len(c.data):
		close(c.ready)
		return nil
	case err == io.EOF:
		return fmt.Errorf("it ends at byte %d, so it changed while it was read; try again when it is complete", c.offset+int64(n))
	}
	return fmt.Errorf("read it at byte %d: %w", c.offset+int64(n), err)
}

// from returns the bytes from offset to the end of their chunk.
func (f *fetcher) from(offset int64) ([]byte, error) {
	if offset < 0 || offset >= f.size {
		return nil, io.EOF
	}
	index := offset / chunkSize
	for ahead := index; ahead < index+readAhead && ahead*chunkSize < f.size; ahead++ {
		if f.chunks[ahead] == nil {
			f.request(ahead)
		}
	}
	select {
	case <-f.chunks[index].ready:
		return f.chunks[index].data[offset%chunkSize:], f.ctx.Err()
	case <-f.ctx.Done():
		return nil, f.ctx.Err()
	}
}

func (f *fetcher) request(index int64) {
	c := &chunk{offset: index * chunkSize, ready: make(chan struct{})}
	length := min(chunkSize, f.size-c.offset)
	if last := len(f.spare) - 1; last >= 0 {
		c.data, f.spare = f.spare[last][:length], f.spare[:last]
	} else {
		c.data = make([]byte, length)
	}
	f.chunks[index] = c
	select {
	case f.requests <- c:
	case <-f.ctx.Done():
	}
}

// ReadAt keeps the chunks that it reads, so that the stream does not fetch them again.
func (f *fetcher) ReadAt(p []byte, offset int64) (n int, err error) {
	for n < len(p) {
		data, err := f.from(offset + int64(n))
		if err != nil {
			return n, err
		}
		n += copy(p[n:], data)
	}
	return n, nil
}

// stream gives the archive from its start, and uses each chunk's memory again once it is passed.
func (f *fetcher) stream() *stream {
	var index int64
	return &stream{next: func() ([]byte, error) {
		if passed := f.chunks[index-1]; passed != nil {
			f.spare = append(f.spare, passed.data)
			delete(f.chunks, index-1)
		}
		index++
		return f.from((index - 1) * chunkSize)
	}}
}
