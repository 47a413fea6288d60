package store

import (
	"bytes"
	"encoding/hex"
	"slices"
	"strings"
	"testing"
)

func withChecksum(body []byte) []byte { return order.AppendUint32(slices.Clip(body), Checksum(body)) }

// format1Partial is the body of a record for chunks 0 and 3 of "/a", as format 1 wrote it.
func format1Partial(t testing.TB) []byte {
	body, err := hex.DecodeString("0100000000000000" + "0000800000000000" + "0200000000000000" + "0300000000000000" +
		"0000000000000000" + "02000000" + "00" + "2f61" + "0000000000000000" + "0900000000000000")
	if err != nil {
		t.Fatal(err)
	}
	return body
}

func FuzzARecordIsRefusedOrDescribesAPossibleCopy(f *testing.F) {
	small := Record{Path: "/data/small", Copy: Copy{Version: Version{1, 1, 2, 3}}, Pinned: true}
	small.Copy.Add(0, 5)
	partial := Record{Path: "/data/\xff\n", Copy: Copy{Version: Version{1 << 63, 131*ChunkSize - 1, -2, 3}}}
	partial.Copy.Add(0, 6)
	partial.Copy.Add(130, 7)
	for _, r := range []Record{small, partial} {
		encoded := r.Encode()
		f.Add(encoded[:len(encoded)-sumSize])
	}
	f.Add(format1Partial(f))
	// The checksum is added here, or hardly any input would get past it.
	f.Fuzz(func(t *testing.T, body []byte) {
		encoded := withChecksum(body)
		r, err := Decode(1, encoded)
		if err != nil {
			return
		}
		c := &r.Copy
		if present := c.Bytes(); present < 0 || present > c.Version.Size || c.Whole() != (present == c.Version.Size) {
			t.Errorf("%+v has %d bytes present", r, present)
		}
		pastTheEnd := func(chunk int64) bool { return chunk >= c.Version.Chunks() }
		if !strings.HasPrefix(r.Path, "/") || !c.Whole() && slices.ContainsFunc(slices.Collect(c.Chunks()), pastTheEnd) {
			t.Errorf("%+v is accepted", r)
		}
		again, err := Decode(1, r.Encode())
		if err != nil || again.Copy.Bytes() != c.Bytes() || !bytes.Equal(again.Encode(), r.Encode()) {
			t.Errorf("%+v became %+v: %v", r, again, err)
		}
		encoded[len(body)/2] ^= 1
		if _, err := Decode(1, encoded); err == nil {
			t.Error("a flipped bit goes unnoticed")
		}
	})
}

func TestARecordKeepsEachChunksChecksum(t *testing.T) {
	for _, chunks := range [][]int64{{0}, {1, 63, 64}, {0, 129}, {2, 1, 0}} {
		r := Record{Path: "/a", Copy: Copy{Version: Version{Size: (slices.Max(chunks) + 1) * ChunkSize}}}
		for _, chunk := range chunks {
			r.Copy.Add(chunk, uint32(1000+chunk))
		}
		got, err := Decode(1, r.Encode())
		if err != nil || !slices.Equal(slices.Collect(got.Copy.Chunks()), slices.Sorted(slices.Values(chunks))) {
			t.Fatalf("%v became %+v: %v", chunks, got, err)
		}
		for _, chunk := range chunks {
			if sum := got.Copy.Sum(chunk); sum != uint32(1000+chunk) {
				t.Errorf("chunk %d of %v has the checksum %d", chunk, chunks, sum)
			}
		}
	}
}

func TestAFormat1RecordIsReadAsUnsummed(t *testing.T) {
	r, err := Decode(1, withChecksum(format1Partial(t)))
	if err != nil || r.Path != "/a" || !r.Copy.Unsummed() || !slices.Equal(slices.Collect(r.Copy.Chunks()), []int64{0, 3}) {
		t.Errorf("got %+v, %v", r, err)
	}
}

func TestARecordOverTheLimitIsRefusedUnread(t *testing.T) {
	withSize := func(size int) []byte {
		r := Record{Path: strings.Repeat("/", size-recordHeader-sumSize), Copy: Copy{Version: Version{Size: 1}}}
		return r.Encode()
	}
	if _, err := Decode(1, withSize(maxRecord)); err != nil {
		t.Errorf("a record at the limit: %v", err)
	}
	if r, err := Decode(1, withSize(maxRecord+1)); err == nil || r != (Record{}) {
		t.Errorf("a record over the limit was read: %v", err)
	}
}
