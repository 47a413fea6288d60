package unpack

import (
	"archive/tar"
	"bytes"
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"stagefs/internal/sys/diskfile"
)

var errFull = errors.New("the room is full")

// room counts what is taken. A limit of zero is none.
type room struct{ limit, bytes, files, expected int64 }

func (r *room) Take(bytes, files int64) error {
	if bytes < 0 || bytes%diskfile.BlockSize != 0 {
		return fmt.Errorf("%d bytes are not whole blocks", bytes)
	}
	r.bytes += bytes
	r.files += files
	return r.check(r.bytes)
}

func (r *room) Expect(bytes, _ int64) error {
	r.expected = max(r.expected, bytes)
	return r.check(bytes)
}

func (r *room) check(bytes int64) error {
	if r.limit > 0 && bytes > r.limit {
		return errFull
	}
	return nil
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// tempDir can be removed even if it gets read-only directories.
func tempDir(t testing.TB) string {
	dir := t.TempDir()
	t.Cleanup(func() { _ = exec.Command("chmod", "-R", "u+rwx", dir).Run() })
	return dir
}

// options unpack an archive into the directory "tree", which is alone in its parent.
func options(t testing.TB, archive []byte) Options {
	t.Helper()
	dir := filepath.Join(tempDir(t), "tree")
	if err := os.Mkdir(dir, 0o755); err != nil {
		t.Fatal(err)
	}
	root := must(os.OpenRoot(dir))
	t.Cleanup(func() { root.Close() })
	return Options{Archive: bytes.NewReader(archive), Size: int64(len(archive)), Into: root, Room: &room{}}
}

// unpacked returns an archive's tree, and checks that room was taken for it.
func unpacked(t *testing.T, archive []byte) string {
	t.Helper()
	o := options(t, archive)
	if warnings, err := Extract(t.Context(), o); err != nil || len(warnings) > 0 {
		t.Fatalf("warnings %q, error %v", warnings, err)
	}
	var bytes int64
	inodes := map[uint64]bool{}
	walk(o.Into.Name(), func(_ string, stat *syscall.Stat_t) {
		if !inodes[stat.Ino] {
			bytes += stat.Blocks * 512
		}
		inodes[stat.Ino] = true
	})
	// The top directory's first block is the caller's, and a file of many extents needs one more.
	if taken := o.Room.(*room); taken.bytes+2*diskfile.BlockSize < bytes || taken.files < int64(len(inodes)) || taken.expected > taken.bytes {
		t.Errorf("the tree has %d bytes and %d inodes, but its room is %+v", bytes, len(inodes), *taken)
	}
	return o.Into.Name()
}

func refused(t *testing.T, archive []byte, cause string) Options {
	t.Helper()
	o := options(t, archive)
	if _, err := Extract(t.Context(), o); err == nil || !strings.Contains(err.Error(), cause) {
		t.Errorf("got %v, want an error with %q", err, cause)
	}
	return o
}

// shell runs a script in dir and returns its output. It skips the test if a program is missing.
func shell(t *testing.T, dir, script string) []byte {
	t.Helper()
	const notFound = 127
	var complaint bytes.Buffer
	command := exec.Command("bash", "-e", "-o", "pipefail", "-c", "umask 022\n"+script)
	command.Dir, command.Stderr = dir, &complaint
	command.Env = append(os.Environ(), "LC_ALL=C.UTF-8")
	output, err := command.Output()
	if err != nil && (command.ProcessState.ExitCode() == notFound || strings.Contains(complaint.String(), "command not found")) {
		t.Skip(complaint.String())
	}
	if err != nil {
		t.Fatalf("%s: %v\n%s", script, err, &complaint)
	}
	return output
}

// reference returns the tree that a script makes of the file ../archive.
func reference(t *testing.T, archive []byte, script string) string {
	t.Helper()
	dir := tempDir(t)
	if err := os.WriteFile(dir+"/archive", archive, 0o644); err != nil {
		t.Fatal(err)
	}
	shell(t, dir, "mkdir tree; cd tree; "+script)
	return dir + "/tree"
}

func walk(top string, visit func(path string, stat *syscall.Stat_t)) {
	_ = filepath.Walk(top, func(path string, info fs.FileInfo, err error) error {
		if must(info, err); path != top {
			visit(path, info.Sys().(*syscall.Stat_t))
		}
		return nil
	})
}

// Tests give their files times before this. A later one is when the file was unpacked.
var longAgo = time.Date(2020, 1, 1, 0, 0, 0, 0, time.UTC)

// listing has a line for each name, with all that an archive says about it.
func listing(top string) (lines []string) {
	walk(top, func(path string, stat *syscall.Stat_t) {
		line := fmt.Sprintf("%q mode %o links %d", path[len(top):], stat.Mode, stat.Nlink)
		if stat.Mtim.Sec < longAgo.Unix() {
			line += fmt.Sprint(" time ", stat.Mtim)
		}
		switch stat.Mode & syscall.S_IFMT {
		case syscall.S_IFREG:
			line += fmt.Sprintf(" data %.6x", sha256.Sum256(must(os.ReadFile(path))))
		case syscall.S_IFLNK:
			line += " to " + must(os.Readlink(path))
		}
		lines = append(lines, line)
	})
	return lines
}

func assertSameTree(t *testing.T, got, want string) {
	t.Helper()
	ours, theirs := listing(got), listing(want)
	for _, line := range ours {
		if !slices.Contains(theirs, line) {
			t.Error("unwanted:", line)
		}
	}
	for _, line := range theirs {
		if !slices.Contains(ours, line) {
			t.Error("missing: ", line)
		}
	}
}

// tarOf makes an archive in which every regular file is as many x's as its size.
func tarOf(headers ...tar.Header) []byte {
	var archive bytes.Buffer
	w := tar.NewWriter(&archive)
	for _, header := range headers {
		must(0, w.WriteHeader(&header))
		must(w.Write(bytes.Repeat([]byte("x"), int(header.Size))))
	}
	must(0, w.Close())
	return archive.Bytes()
}

func file(name string, size int64) tar.Header {
	return tar.Header{Typeflag: tar.TypeReg, Name: name, Size: size, Mode: 0o644}
}

func link(kind byte, name, target string) tar.Header {
	return tar.Header{Typeflag: kind, Name: name, Linkname: target, Mode: 0o755}
}
