package unpack

import (
	"archive/zip"
	"bytes"
	"encoding/binary"
	"hash/crc32"
	"os"
	"slices"
	"syscall"
	"testing"
	"time"

	"github.com/klauspost/compress/zstd"

	"stagefs/internal/sys/diskfile"
)

// plainFiles makes what every format can hold. The text repeats from further back than Deflate reaches.
const plainFiles = `
mkdir -p top/empty top/locked/inner 'top/a b' top/many
seq 9000 | shuf > text; cat text text text > top/text; rm text
head -c 1200000 /dev/urandom > top/large
head -c 200000 /dev/zero > top/zeros
: > top/nothing
echo run > 'top/a b/é,=:'; chmod 777 'top/a b'/*
echo kept > top/locked/inner/file; chmod 400 top/locked/inner/file; chmod 555 top/locked top/locked/inner
(cd top/many; seq -f 'a-name-of-some-length-%g' 200 | xargs touch)
`

const symlinks = `
ln -s text top/link; ln -s /usr/bin/env top/absolute; ln -s ../../nowhere top/dangling
`

const oddFiles = `
long=top/$(printf 'd%.0s' {1..200})/$(printf 'e%.0s' {1..255}); mkdir -p $long; echo deep > $long/file
ln -s $long top/far; ln $long/file top/hard; ln top/link top/hard-to-link
mkfifo -m 666 top/fifo
echo latin > top/$'caf\xe9\n\\'
mkdir -m 1777 top/sticky
truncate -s 3M top/hole top/sparse
for at in 0 9 50 90 130 170 400; do echo data | dd of=top/sparse bs=4096 seek=$at conv=notrunc status=none; done
`

const aged = `find top -exec touch -h -d '2015-06-07 08:09:10.123456789' {} +; touch -d 1999-01-01 top/text top/locked`

func source(t *testing.T, script string) string {
	dir := tempDir(t)
	shell(t, dir, script+aged)
	return dir
}

// compare checks that each script's output gives the tree that a reference program makes of it.
func compare(t *testing.T, dir, extract string, scripts map[string]string) {
	for name, script := range scripts {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			archive := shell(t, dir, "a="+tempDir(t)+"/a.zip\n"+script)
			assertSameTree(t, unpacked(t, archive), reference(t, archive, extract))
		})
	}
}

const untar = "tar -xpf ../archive --delay-directory-restore"

func TestATarGivesTheTreeThatTarWould(t *testing.T) {
	t.Parallel()
	compare(t, source(t, plainFiles+symlinks+oddFiles), untar, map[string]string{
		"gnu":               "tar -cS top",
		"oldgnu":            "tar -cS -H oldgnu top",
		"pax":               "tar -cS -H pax top",
		"pax sparse 0.0":    "tar -cS -H pax --sparse-version=0.0 top/sparse top/hole top/text",
		"pax sparse 0.1":    "tar -cS -H pax --sparse-version=0.1 top/sparse top/hole top/text",
		"ustar":             "tar -c -H ustar top/locked top/link top/fifo",
		"v7":                "tar -c -H v7 top/locked top/link top/text",
		"dot":               "tar -cS -C top .",
		"absolute":          "tar -cP $PWD/top/link $PWD/top/hard-to-link $PWD/top/locked",
		"label":             "tar -c -V label top/text",
		"pax label":         "tar -c -H pax -V label top/text",
		"incremental":       "tar -cS -g $a top",
		"no parents":        "tar -c top/locked/inner/file",
		"directories last":  "find top -depth -print0 | tar -cS --null --no-recursion -T -",
		"given twice":       "tar -c top/text top/text top/hard top/hard",
		"large blocks":      "tar -c -b 2048 top/text",
		"empty":             "tar -c -T /dev/null",
		"named like a mark": "tar -c --transform s/top/BZh91AY/ top/text",
		"python":            `python3 -c 'import sys, tarfile; t = tarfile.open(fileobj=sys.stdout.buffer, mode="w|"); t.add("top"); t.close()'`,
		"git": `export GIT_DIR=$a GIT_WORK_TREE=. GIT_COMMITTER_DATE=2001-01-01T00:00:00; git init -q; git add top/text top/link top/far
			git -c user.name=n -c user.email=e commit -qm m; git archive --prefix=p/ HEAD`,
	})
}

func TestALaterMemberReplacesAnEarlierOneOfAnyType(t *testing.T) {
	t.Parallel()
	archive := shell(t, tempDir(t), `
		declare -A make=([file]='echo $RANDOM >' [directory]='mkdir -m 750' [link]='ln -s kept' [fifo]=mkfifo [hard]='ln kept')
		for round in old new; do
			mkdir $round; cd $round; echo $round > kept
			for old in ${!make[@]}; do for new in ${!make[@]}; do eval "${make[${!round}]} $old-$new"; done; done
			touch -h -d 2001-01-01 *; tar -rf ../a kept *-*; cd ..
		done; cat a`)
	assertSameTree(t, unpacked(t, archive), reference(t, archive, "tar -xpf ../archive"))
}

func TestACompressedTarGivesTheSameTree(t *testing.T) {
	t.Parallel()
	dir := source(t, plainFiles)
	shell(t, dir, "tar -cf a top/text top/locked top/zeros")
	want := reference(t, must(os.ReadFile(dir+"/a")), untar)
	for _, compress := range []string{
		"gzip", "pigz -b 32", "pigz -i", "zstd", "zstd --long=28", "pzstd -q", "bzip2", "pbzip2 -b1 -c",
		"xz -1", "xz -1 -T2 --block-size=50000 --check=sha256", "xz --x86 --lzma2=preset=1",
	} {
		t.Run(compress, func(t *testing.T) {
			t.Parallel()
			for _, script := range []string{"cat a | $c", "head -c 777 a | $c; tail -c +778 a | $c", "cat a | $c; head -c 5000 /dev/zero"} {
				assertSameTree(t, unpacked(t, shell(t, dir, "c='"+compress+"'; "+script)), want)
			}
		})
	}
}

func TestHolesStayHolesAndTakeNoRoom(t *testing.T) {
	t.Parallel()
	for _, format := range []string{"gnu", "pax", "pax --sparse-version=0.0", "pax --sparse-version=0.1"} {
		o := options(t, shell(t, t.TempDir(), "truncate -s 100M f; echo data >> f; truncate -s 200M f; tar -cS -H "+format+" f"))
		o.Room = &room{limit: diskfile.BlockSize}
		must(Extract(t.Context(), o))
		if info := must(o.Into.Stat("f")); info.Size() != 200<<20 || info.Sys().(*syscall.Stat_t).Blocks*512 > 64<<10 {
			t.Errorf("%s gave %+v", format, info.Sys())
		}
	}
}

func TestAZipGivesTheTreeThatUnzipWould(t *testing.T) {
	t.Parallel()
	const python = `python3 -c 'import sys, zipfile, glob
with zipfile.ZipFile(sys.stdout.buffer, "w", int(sys.argv[1])) as z:
    for name in glob.glob("top/**", recursive=True): z.write(name)' `
	// unzip warns of a stub.
	compare(t, source(t, plainFiles), "unzip -q ../archive || [ $? = 1 ]", map[string]string{
		"zip":              "zip -qr $a top; cat $a",
		"stored":           "zip -qr0 $a top; cat $a",
		"no directories":   "zip -qrD $a top; cat $a",
		"local times":      "zip -qrX $a top; cat $a",
		"data descriptors": "zip -qr - top | cat",
		"zip64":            "zip -qr -fz $a top; cat $a",
		"bzip2":            "zip -qr -Z bzip2 $a top -x top/large; cat $a",
		"comment":          "echo words | zip -qrz $a top; cat $a",
		"stub":             "zip -qr $a top; echo '#!/bin/sh'; cat $a",
		"adjusted stub":    "zip -qr $a top; cat /bin/sh $a > $a.zip; zip -qA $a.zip; cat $a.zip",
		"padded":           "zip -qr $a top; cat $a; head -c 5000 /dev/zero",
		"python":           python + "8 | cat",
	})
}

func TestAZipKeepsSymbolicLinksAndMayUseXz(t *testing.T) {
	t.Parallel()
	dir := source(t, plainFiles+symlinks)
	shell(t, dir, "find top -exec touch -h -d 2001-01-01 {} +")
	assertSameTree(t, unpacked(t, shell(t, dir, "zip -qry a.zip top; cat a.zip; rm a.zip")), dir)
	shell(t, dir, "rm top/{link,absolute,dangling}; touch -d 2001-01-01 top")
	assertSameTree(t, unpacked(t, shell(t, dir, "7zz a -mm=xz -mx1 a.zip top > /dev/null; cat a.zip; rm a.zip")), dir)
}

// zipOf makes an archive in which every file holds its own name.
func zipOf(headers ...zip.FileHeader) []byte {
	var archive bytes.Buffer
	w := zip.NewWriter(&archive)
	w.RegisterCompressor(methodZstd, zstd.ZipCompressor())
	for _, header := range headers {
		_, _ = must(w.CreateHeader(&header)).Write([]byte(header.Name)) // A directory refuses.
	}
	must(0, w.Close())
	return archive.Bytes()
}

func TestAZipFromWindowsGetsUnixNamesAndModes(t *testing.T) {
	t.Parallel()
	const pinned = 0x80000
	unicode := binary.LittleEndian.AppendUint32([]byte("up\x09\x00\x01"), crc32.ChecksumIEEE([]byte("??")))
	got := unpacked(t, zipOf(
		zip.FileHeader{Name: `a\b\c`},
		zip.FileHeader{Name: "empty/"},
		zip.FileHeader{Name: "caf\x82", NonUTF8: true, Method: methodZstd},
		zip.FileHeader{Name: "naïve", NonUTF8: true, Method: methodZstd, ExternalAttrs: pinned},
		zip.FileHeader{Name: "??", Extra: append(unicode, "да"...), ExternalAttrs: dosReadOnly},
	))
	assertSameTree(t, got, reference(t, nil, `mkdir -p a/b empty; printf %s 'a\b\c' > a/b/c; printf 'caf\x82' > café
		printf naïve > naïve; printf '??' > да; chmod 444 да; touch -d 1979-11-30 a/b/c empty café naïve да`))
}

func TestAZipMayHaveMoreMembersThanSixteenBitsCount(t *testing.T) {
	t.Parallel()
	headers := slices.Repeat([]zip.FileHeader{{Name: "again/"}}, 66000)
	dir := unpacked(t, zipOf(append(headers, zip.FileHeader{Name: "last", Modified: time.Now()})...))
	must(os.Stat(dir + "/last"))
}
