package cache

import "stagefs/cache/internal/copyfile"

// Send offers the cache file to send, if it has the whole range and that matches its checksums, and
// reports whether send took it.
func (r *Reader) Send(off int64, size int, send func(fd int) bool) bool {
	v := r.view
	e := r.enter()
	if e == nil {
		v.mu.Unlock()
		return false
	}
	defer v.release(e)
	chunks := make([]copyfile.Chunk, 0, 2)
	for number := off / ChunkSize; number*ChunkSize < off+int64(size); number++ {
		if !e.Has(number) {
			v.mu.Unlock()
			return false
		}
		chunks = append(chunks, e.chunk(number))
	}
	if len(chunks) == 0 {
		v.mu.Unlock()
		return false
	}
	file := v.fileLocked(e)
	v.mu.Unlock()
	sent, bad, err := file.Send(off, int64(size), chunks, send)
	if err != nil {
		r.condemn(e, bad.Number, err)
	}
	if sent {
		r.count(int64(size))
		v.mu.Lock()
		if r.entry == e {
			r.readAheadLocked(off, int64(size))
		}
		v.mu.Unlock()
	}
	return sent
}
