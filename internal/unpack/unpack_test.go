package unpack

import (
	"archive/tar"
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"strings"
	"sync"
	"syscall"
	"testing"
)

type readerFunc func(p []byte, offset int64) (int, error)

func (f readerFunc) ReadAt(p []byte, offset int64) (int, error) { return f(p, offset) }

// largeArchives calls test with archives of several chunks.
func largeArchives(t *testing.T, test func(t *testing.T, archive []byte)) {
	dir := t.TempDir()
	shell(t, dir, "head -c 4000000 /dev/urandom | split -b 40000")
	for _, script := range []string{"tar -c .", "tar -c . | zstd -1", "zip -qr1 - ."} {
		t.Run(script, func(t *testing.T) { test(t, shell(t, dir, script)) })
	}
}

func TestEachByteIsReadOnceInLargeReadsThatOverlap(t *testing.T) {
	t.Parallel()
	largeArchives(t, func(t *testing.T, archive []byte) {
		o := options(t, archive)
		var offsets sync.Map
		var begun sync.WaitGroup
		begun.Add(len(archive)/chunkSize + 1)
		o.Archive = readerFunc(func(p []byte, offset int64) (int, error) {
			if _, again := offsets.LoadOrStore(offset, true); again || offset%chunkSize != 0 {
				return 0, errors.New("a second or an unaligned read")
			}
			begun.Done()
			begun.Wait()
			return bytes.NewReader(archive).ReadAt(p, offset)
		})
		must(Extract(t.Context(), o))
	})
}

func TestAFailedOrAbandonedReadIsNotCalledDamage(t *testing.T) {
	t.Parallel()
	largeArchives(t, func(t *testing.T, archive []byte) {
		for _, silent := range []bool{false, true} {
			ctx, cancel := context.WithCancelCause(t.Context())
			o := options(t, archive)
			o.Archive = readerFunc(func(p []byte, offset int64) (int, error) {
				if offset != 2*chunkSize {
					return bytes.NewReader(archive).ReadAt(p, offset)
				}
				if silent {
					cancel(syscall.ESTALE)
					<-t.Context().Done()
				}
				return 0, syscall.ESTALE
			})
			if _, err := Extract(ctx, o); !errors.Is(err, syscall.ESTALE) || strings.Contains(err.Error(), "damaged") {
				t.Errorf("got %v", err)
			}
			cancel(nil)
		}
	})
}

// It is not parallel, since the umask is the whole process's.
func TestModesAreTheArchivesWhateverTheUmask(t *testing.T) {
	o := options(t, tarOf(
		tar.Header{Name: "implied/open", Mode: 0o666},
		tar.Header{Name: "implied/open too", Mode: 0o666},
		tar.Header{Name: "setuid", Mode: 0o6755},
		tar.Header{Name: "closed/", Mode: 0o2000},
		tar.Header{Name: "closed/file"},
	))
	defer syscall.Umask(syscall.Umask(0o777))
	must(Extract(t.Context(), o))
	for name, want := range map[string]uint32{"implied": 0o755, "implied/open too": 0o666, "setuid": 0o755, "closed": 0o500, "closed/file": 0o400} {
		if got := must(o.Into.Stat(name)).Sys().(*syscall.Stat_t).Mode &^ syscall.S_IFMT; got != want {
			t.Errorf("%s has mode %o, want %o", name, got, want)
		}
	}
}

func TestDevicesAreLeftOutWithOneWarning(t *testing.T) {
	t.Parallel()
	o := options(t, tarOf(file("null", 1), link(tar.TypeChar, "null", ""), link(tar.TypeBlock, "disk", ""), link(tar.TypeLink, "alias", "disk")))
	if warnings := must(Extract(t.Context(), o)); len(warnings) != 1 || len(listing(o.Into.Name())) > 0 {
		t.Errorf("warnings %q, tree %q", warnings, listing(o.Into.Name()))
	}
}

// It is not parallel, since it counts the whole process's descriptors.
func TestManyDirectoriesInAnyOrderNeedFewDescriptors(t *testing.T) {
	var headers []tar.Header
	for i := range 300 {
		headers = append(headers, file(fmt.Sprint(i, "/f"), 0), link(tar.TypeLink, fmt.Sprint(i/2, "/link", i), fmt.Sprint(i, "/f")))
	}
	o := options(t, tarOf(headers...))
	descriptors := &descriptorWatch{}
	o.Room = descriptors
	before := len(must(os.ReadDir("/proc/self/fd")))
	must(Extract(t.Context(), o))
	if after := len(must(os.ReadDir("/proc/self/fd"))); descriptors.most > before+100 || after > before {
		t.Errorf("%d descriptors rose to %d, and %d are left", before, descriptors.most, after)
	}
}

type descriptorWatch struct {
	room
	most int
}

func (w *descriptorWatch) Take(_, _ int64) error {
	w.most = max(w.most, len(must(os.ReadDir("/proc/self/fd"))))
	return nil
}

func TestTheTreeIsTouchedOnlyInsideAct(t *testing.T) {
	t.Parallel()
	o := options(t, tarOf(link(tar.TypeDir, "d", ""), file("d/f", 1)))
	var before, after []string
	o.Act = func(work func() error) error {
		before = listing(o.Into.Name())
		defer func() { after = listing(o.Into.Name()) }()
		return work()
	}
	must(Extract(t.Context(), o))
	if final := listing(o.Into.Name()); len(before) > 0 || fmt.Sprint(after) != fmt.Sprint(final) {
		t.Errorf("before %q, after %q, finally %q", before, after, final)
	}
}
