package journal

import (
	"bytes"
	"encoding/binary"
	"errors"
	"slices"
	"testing"

	"golang.org/x/sys/unix"
)

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func newMemory(t *testing.T) int {
	fd, err := unix.MemfdCreate("journal", unix.MFD_CLOEXEC)
	must(t, err)
	t.Cleanup(func() { _ = unix.Close(fd) })
	return fd
}

// takeOver opens the memory as a new server would.
func takeOver(t *testing.T, memory int) (j *Journal, records [][]byte, err error) {
	fd, err := unix.Dup(memory)
	must(t, err)
	j, err = Open(fd, func(record []byte) error {
		records = append(records, bytes.Clone(record))
		return nil
	})
	if err == nil {
		t.Cleanup(j.Close)
	}
	return j, records, err
}

func framed(size uint32, body string) []byte {
	return append(binary.NativeEndian.AppendUint32(nil, size), body...)
}

func FuzzAnyMemoryIsRefusedOrCanBeAppendedTo(f *testing.F) {
	f.Add(uint64(1), slices.Concat(framed(3, "one\x00"), framed(4, "four")))
	f.Add(uint64(1), framed(MaxRecord+1, "long"))
	f.Add(uint64(1<<63), []byte{})
	f.Fuzz(func(t *testing.T, first uint64, content []byte) {
		memory := newMemory(t)
		encoded, err := binary.Append(nil, binary.NativeEndian, header{First: int64(first), Next: 2, Ring: 8})
		must(t, err)
		_, err = unix.Pwrite(memory, encoded, 0)
		must(t, err)
		_, err = unix.Pwrite(memory, content, window)
		must(t, errors.Join(err, unix.Ftruncate(memory, 2*window)))

		j, before, err := takeOver(t, memory)
		if err != nil {
			return
		}
		if slices.ContainsFunc(before, func(record []byte) bool { return len(record) == 0 || len(record) > MaxRecord }) {
			t.Fatal("a record of an impossible size was read")
		}
		must(t, j.Append([]byte("new")))
		j.Commit()
		_, after, err := takeOver(t, memory)
		if err != nil || !slices.EqualFunc(after, append(before, []byte("new")), bytes.Equal) {
			t.Errorf("%q and one more became %q: %v", before, after, err)
		}
	})
}

func TestARecordOverTheLimitIsNeitherWrittenNorRead(t *testing.T) {
	memory := newMemory(t)
	j, _, err := takeOver(t, memory)
	must(t, err)
	must(t, j.Append(make([]byte, MaxRecord)))
	if j.Append(make([]byte, MaxRecord+1)) == nil {
		t.Error("it was written")
	}
	j.Commit()
	if _, records, err := takeOver(t, memory); err != nil || len(records) != 1 {
		t.Errorf("%d records were read: %v", len(records), err)
	}
	_, err = unix.Pwrite(memory, framed(MaxRecord+1, ""), window)
	must(t, err)
	if _, records, err := takeOver(t, memory); !errors.Is(err, ErrDamaged) || len(records) != 0 {
		t.Errorf("%d records were read: %v", len(records), err)
	}
}

func TestAListLongerThanItsRecordIsRefusedBeforeItIsAllocated(t *testing.T) {
	f := &Fields{Bytes: binary.AppendUvarint(nil, 1<<50), Reading: true}
	var list []uint64
	if List(f, &list, Number); list != nil || !errors.Is(f.Err, ErrDamaged) {
		t.Errorf("got %d elements, and %v", len(list), f.Err)
	}
}
