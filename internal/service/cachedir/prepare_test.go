package cachedir

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"stagefs/internal/cacheformat"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// directoryWith makes a directory that holds files, each with the text "x".
func directoryWith(t *testing.T, mode os.FileMode, names ...string) string {
	t.Helper()
	dir := filepath.Join(t.TempDir(), "cache")
	must(t, os.Mkdir(dir, mode))
	for _, name := range names {
		must(t, os.MkdirAll(filepath.Dir(filepath.Join(dir, name)), 0o700))
		must(t, os.WriteFile(filepath.Join(dir, name), []byte("x"), 0o600))
	}
	must(t, os.Chmod(dir, mode))
	return dir
}

func exists(path string) bool {
	_, err := os.Lstat(path)
	return err == nil
}

func TestANewEmptyOrPartlyWipedDirectoryBecomesAPrivateCache(t *testing.T) {
	for _, dir := range []string{
		filepath.Join(t.TempDir(), "new/cache"),
		directoryWith(t, 0o777),
		directoryWith(t, 0o755, "lost+found/#12"),
		directoryWith(t, 0o700, "data/a/1a", "index", "index.loading", "stagefs.log.1"),
		directoryWith(t, 0o700, "format", "index"),
	} {
		must(t, Inspect(dir))
		if cacheformat.Read(dir) != 0 {
			t.Errorf("Inspect marked %s", dir)
		}
		must(t, Prepare(dir))
		info, err := os.Stat(dir)
		must(t, err)
		if text, _ := os.ReadFile(dir + "/format"); string(text) != "stagefs cache format 2\n" || info.Mode().Perm() != 0o700 {
			t.Errorf("%s has mode %v and format %q", dir, info.Mode(), text)
		}
	}
}

func TestADirectoryOfSomeonesFilesIsRefusedAndLeftAsItIs(t *testing.T) {
	for _, dir := range []string{
		directoryWith(t, 0o755, "thesis.tex"),
		directoryWith(t, 0o700, "data/train.csv"),
		directoryWith(t, 0o755, "index"),
		directoryWith(t, 0o700, "index.html"),
		directoryWith(t, 0o700, "format", "main.c"),
	} {
		before, _ := os.Stat(dir)
		if Inspect(dir) == nil {
			t.Errorf("Inspect accepts %s", dir)
		}
		err := Prepare(dir)
		after, _ := os.Stat(dir)
		if !errors.As(err, new(Refusal)) || !strings.Contains(err.Error(), dir) || after.Mode() != before.Mode() || cacheformat.Read(dir) != 0 {
			t.Errorf("%s gave %v, and has mode %v", dir, err, after.Mode())
		}
	}
}

func TestANewerFormatIsRefusedByNumber(t *testing.T) {
	dir := directoryWith(t, 0o700)
	must(t, os.WriteFile(dir+"/format", []byte("stagefs cache format 7\n"), 0o600))
	if err := Prepare(dir); err == nil || !strings.Contains(err.Error(), "format 7") || DiskFault(err) {
		t.Errorf("got %v", err)
	}
}

func TestMountsThatStartTogetherAllGetTheDirectory(t *testing.T) {
	for range 30 {
		dir := directoryWith(t, 0o755)
		var group sync.WaitGroup
		for range 4 {
			group.Go(func() {
				if err := Prepare(dir); err != nil {
					t.Error(err)
				} else if directory, err := NewMountDir(dir); err != nil {
					t.Error(err)
				} else {
					directory.Remove()
				}
			})
		}
		group.Wait()
	}
}

func TestOnlyOurOwnLinkToACacheIsFollowed(t *testing.T) {
	dir, link := directoryWith(t, 0o700), filepath.Join(t.TempDir(), "link")
	must(t, os.Symlink(dir, link))
	if got, err := Locate(link); got != dir || err != nil {
		t.Errorf("our own link gave %q, %v", got, err)
	}
	if err := Prepare(link); !errors.As(err, new(Refusal)) {
		t.Errorf("a link put in after the check gave %v", err)
	}
	if os.Lchown(link, 1, 1) != nil || os.Geteuid() == 1 {
		t.Skip("making another user's link needs root")
	}
	if _, err := Locate(link); !errors.As(err, new(Refusal)) {
		t.Errorf("another user's link gave %v", err)
	}
}
