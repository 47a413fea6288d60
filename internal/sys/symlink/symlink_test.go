package symlink

import (
	"errors"
	"syscall"
	"testing"
)

func TestAPathIsResolvedAsTheKernelWould(t *testing.T) {
	links := map[string]string{"/home": "/lustre/users", "/lustre/users/me": "../groups/a/me", "/loop": "loop"}
	read := func(path, _ string) (string, error) { return links[path], nil }
	for name, want := range map[string]string{
		"/home/me/data":     "/lustre/groups/a/me/data",
		"/home/me/../other": "/lustre/groups/a/other",
		"//tmp/./x/":        "/tmp/x",
		"/..":               "/",
	} {
		if got, err := Resolve("/", "/", name, read); got != want || err != nil {
			t.Errorf("%s gives %q and %v, not %q", name, got, err, want)
		}
	}
	if _, err := Resolve("/", "/", "loop", read); !errors.Is(err, syscall.ELOOP) {
		t.Errorf("a loop gives %v", err)
	}
}
