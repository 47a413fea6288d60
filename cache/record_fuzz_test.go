package cache

import (
	"hash/crc32"
	"reflect"
	"slices"
	"strings"
	"testing"
)

func FuzzARecordIsRefusedOrDescribesAPossibleCopy(f *testing.F) {
	partial := &chunkSet{}
	partial.add(0)
	partial.add(130)
	for _, r := range []record{
		{"/data/small", Version{1, 1, 2, 3}, 4, nil},
		{"/data/\xff\n", Version{1 << 63, 131*ChunkSize - 1, -2, 3}, 0, partial},
	} {
		encoded := r.encode()
		f.Add(encoded[:len(encoded)-4])
	}
	// The checksum is added here, or hardly any input would get past it.
	f.Fuzz(func(t *testing.T, body []byte) {
		encoded := order.AppendUint32(body[:len(body):len(body)], crc32.Checksum(body, castagnoli))
		r, err := decodeRecord(encoded)
		if err != nil {
			return
		}
		e := entry{version: r.version, partial: r.partial}
		if present := e.present(); present <= 0 || present > r.version.Size || r.partial != nil && present == r.version.Size {
			t.Errorf("%+v has %d bytes present", r, present)
		}
		if !strings.HasPrefix(r.path, "/") || r.partial != nil && slices.Max(slices.Collect(r.partial.all())) >= e.chunks() {
			t.Errorf("%+v is accepted", r)
		}
		if again, err := decodeRecord(r.encode()); err != nil || !reflect.DeepEqual(again, r) {
			t.Errorf("%+v became %+v: %v", r, again, err)
		}
		encoded[len(body)/2] ^= 1
		if _, err := decodeRecord(encoded); err == nil {
			t.Error("a flipped bit goes unnoticed")
		}
	})
}

func TestARecordOverTheLimitIsRefusedUnread(t *testing.T) {
	withSize := func(size int) []byte {
		return record{path: strings.Repeat("/", size-recordHeader-4), version: Version{Size: 1}}.encode()
	}
	if _, err := decodeRecord(withSize(maxRecord)); err != nil {
		t.Errorf("a record at the limit: %v", err)
	}
	if r, err := decodeRecord(withSize(maxRecord + 1)); err == nil || r != (record{}) {
		t.Errorf("a record over the limit was read: %v", err)
	}
}
