package unpack

import (
	"archive/tar"
	"archive/zip"
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

func TestNothingIsWrittenOutsideTheTree(t *testing.T) {
	t.Parallel()
	outside := t.TempDir()
	must(0, os.WriteFile(outside+"/kept", nil, 0o600))
	before := listing(outside)
	away := link(tar.TypeSymlink, "away", outside)
	for _, archive := range [][]byte{
		tarOf(file("../f", 1)),
		tarOf(file("a/../../f", 1)),
		tarOf(away, file("away/f", 1)),
		tarOf(away, link(tar.TypeDir, "away/d", "")),
		tarOf(away, link(tar.TypeLink, "hard", "away/kept")),
		tarOf(link(tar.TypeLink, "hard", "../f")),
		tarOf(link(tar.TypeSymlink, "a/up", ".."), link(tar.TypeSymlink, "b", "a/up/.."), file("b/f", 1)),
		zipOf(zip.FileHeader{Name: `..\f`}),
	} {
		o := refused(t, archive, "outside")
		if names := must(os.ReadDir(filepath.Dir(o.Into.Name()))); len(names) != 1 {
			t.Errorf("beside the tree are %v", names)
		}
	}
	refused(t, tarOf(link(tar.TypeLink, "hard", outside+"/kept")), "not an earlier file")
	unpacked(t, tarOf(link(tar.TypeSymlink, "f", outside+"/kept"), file("f", 1)))
	unpacked(t, tarOf(away, link(tar.TypeDir, "away", ""), file("away/kept", 1)))
	if after := listing(outside); !slices.Equal(before, after) {
		t.Errorf("%q became %q", before, after)
	}
}

func TestAMemberMayLieBehindALinkThatStaysInside(t *testing.T) {
	t.Parallel()
	dir := unpacked(t, tarOf(file("lib/a", 1), link(tar.TypeSymlink, "usr/lib64", "../lib"), file("usr/lib64/b", 1)))
	must(os.Stat(dir + "/lib/b"))
}

func TestAnImpossibleMemberIsRefusedWithTheCause(t *testing.T) {
	t.Parallel()
	for cause, archive := range map[string][]byte{
		"limit of 255 bytes":       tarOf(file(strings.Repeat("n", 256), 0)),
		"name is longer":           tarOf(file(strings.Repeat("long-name/", 410)+"f", 0)),
		"target is longer":         tarOf(link(tar.TypeSymlink, "l", strings.Repeat("n", 4096))),
		"limit of 256 directories": tarOf(file(strings.Repeat("d/", 257)+"f", 0)),
		"loop":                     tarOf(link(tar.TypeSymlink, "l", "l"), file("l/f", 0)),
		"not a directory":          tarOf(file("f", 0), file("f/g", 0)),
		"directory that has files": tarOf(file("d/f", 0), file("d", 0)),
		"not an earlier file":      tarOf(file("d/f", 0), link(tar.TypeLink, "l", "d")),
		"no name":                  tarOf(file(".", 0)),
	} {
		refused(t, archive, cause)
	}
	unpacked(t, tarOf(file(strings.Repeat("d/", 256)+strings.Repeat("n", 255), 0)))
}

func TestWhatWeCannotUnpackIsRefusedWithTheCause(t *testing.T) {
	t.Parallel()
	for _, c := range []struct{ cause, script string }{
		{"empty file", ":"},
		{"neither a tar nor a zip", "cat f"},
		{"neither a tar nor a zip", "echo x"},
		{"neither a tar nor a zip", "head -c 32768 /dev/zero; echo CD001"},
		{"not a tar", "gzip < f"},
		{"not a tar", "xz < /dev/null"},
		{"not a tar", "zip -q - f | zstd"},
		{"7z archive", "7zz a a.7z f > /dev/null; cat a.7z"},
		{"lzma", "tar -c f | xz -0 -F lzma"},
		{"encrypted", "zip -q -P word - f"},
		{"encrypted", "7zz a -pword -mem=AES256 a.zip f > /dev/null; cat a.zip"},
		{"method 14", "seq 999 > g; 7zz a -mm=LZMA a.zip g > /dev/null; cat a.zip"},
		{"method 9", "seq 999 > g; 7zz a -mm=Deflate64 a.zip g > /dev/null; cat a.zip"},
		{"volume", "zip -q -s 64k a.zip f; cat a.zip"},
		{"volume", "zip -q -s 64k a.zip f; cat a.z01"},
		{"volume", "tar -cM -L 60 -f 1 -f 2 f; cat 1"},
		{"volume", "tar -cM -L 60 -f 1 -f 2 f; cat 2"},
		{"volume", "tar -cM -H pax -L 60 -f 1 -f 2 f; cat 2"},
		{"joined with cat", "tar -cz f; tar -cz f"},
		{"other data follows", "tar -c f | bzip2; echo more"},
		{"limit of 1 TiB", "truncate -s 1025G g; tar -cS g"},
		{"limit of 1 MiB", `python3 -c 'import sys, tarfile; t = tarfile.TarInfo("n" * 2**20); sys.stdout.buffer.write(t.tobuf())'`},
		{"window of more than", `printf '\x28\xb5\x2f\xfd\x00\xb0\x01\x00\x00'`},
	} {
		t.Run(c.cause, func(t *testing.T) {
			refused(t, shell(t, t.TempDir(), "head -c 100000 /dev/urandom | tr P Q > f; "+c.script), c.cause)
		})
	}
}

func TestAZipIsRefusedForItsCountOrForSharedData(t *testing.T) {
	t.Parallel()
	end := slices.Concat([]byte("PK\x06\x06"), make([]byte, 72), zipOf())
	binary.LittleEndian.PutUint64(end[32:], maxMembers+1)
	refused(t, end, "limit of 20000000 members")

	const headerOffset = 42
	archive := zipOf(zip.FileHeader{Name: "a"}, zip.FileHeader{Name: "b"})
	second := bytes.LastIndex(archive, []byte("PK\x01\x02"))
	binary.LittleEndian.PutUint32(archive[second+headerOffset:], 0)
	refused(t, archive, `member "b": it overlaps`)
}

// samples returns a small archive of each format.
func samples(t *testing.T, test func(t *testing.T, archive []byte)) {
	dir := source(t, "mkdir top top/locked; seq 300 > top/text; head -c 512 /dev/urandom > top/block; ln -s text top/link\n")
	for _, script := range []string{
		"$tar", "$tar | gzip", "$tar | zstd", "$tar | bzip2", "$tar | xz -0", "zip -qry $a top; cat $a",
	} {
		t.Run(script, func(t *testing.T) {
			t.Parallel()
			test(t, shell(t, dir, "tar='tar -c -b 1 top'; a='"+t.TempDir()+"/a.zip'; "+script))
		})
	}
}

// extractAgain empties the tree first.
func extractAgain(t *testing.T, o Options, archive []byte) error {
	for _, entry := range must(os.ReadDir(o.Into.Name())) {
		must(0, o.Into.RemoveAll(entry.Name()))
	}
	o.Archive, o.Size, o.Room = bytes.NewReader(archive), int64(len(archive)), &room{limit: 1 << 20}
	_, err := Extract(t.Context(), o)
	return err
}

func TestAnArchiveThatIsCutAnywhereIsRefused(t *testing.T) {
	t.Parallel()
	samples(t, func(t *testing.T, archive []byte) {
		o := options(t, nil)
		for length := range archive {
			nearEnd := length < 12 || len(archive)-length < 40
			if !nearEnd && length%128 != 0 {
				continue
			}
			if extractAgain(t, o, archive[:length]) == nil {
				t.Errorf("%d bytes of %d passed for whole", length, len(archive))
			}
		}
	})
}

// Neither a plain tar's data nor a zip's names have a checksum, so only the rest can be compared.
func TestDamageGivesAnErrorOrTheRightData(t *testing.T) {
	t.Parallel()
	samples(t, func(t *testing.T, archive []byte) {
		text := must(os.ReadFile(unpacked(t, archive) + "/top/text"))
		random := rand.New(rand.NewPCG(1, 2))
		o := options(t, nil)
		for range 100 {
			changed := slices.Clone(archive)
			at := random.IntN(len(changed))
			changed[at] ^= 1 << random.IntN(8)
			if extractAgain(t, o, changed) != nil || startsTar(archive) {
				continue
			}
			if got, err := o.Into.ReadFile("top/text"); err == nil && !bytes.Equal(got, text) {
				t.Errorf("damage at byte %d gave wrong data", at)
			}
		}
	})
}

func TestATreeThatCannotFitIsRefusedEarly(t *testing.T) {
	t.Parallel()
	var small []tar.Header
	for i := range 64 {
		small = append(small, file(fmt.Sprint(i), 1<<20))
	}
	for name, c := range map[string]struct {
		archive   []byte
		mostTaken int64
	}{
		"a large member": {tarOf(file("f", 50<<20)), 0},
		"a plain tar":    {tarOf(small...), sampleSize},
		"a zip":          {shell(t, t.TempDir(), "truncate -s 1M {1..50}; zip -q1 - *"), 0},
	} {
		o := options(t, c.archive)
		small := &room{limit: 40 << 20}
		o.Room = small
		if _, err := Extract(t.Context(), o); !errors.Is(err, errFull) || small.bytes > c.mostTaken {
			t.Errorf("%s took %d bytes and gave %v", name, small.bytes, err)
		}
	}
}
