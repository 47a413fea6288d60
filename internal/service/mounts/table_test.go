package mounts

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/moby/sys/mountinfo"
)

func tableOf(t *testing.T, text string) Table {
	t.Helper()
	lines, err := mountinfo.GetMountsFromReader(strings.NewReader(text), nil)
	if err != nil {
		t.Fatal(err)
	}
	return newTable(lines)
}

func TestTheHolderOfAPathIsTheMountThatIsNotHidden(t *testing.T) {
	table := tableOf(t, `1 0 8:1 / / rw - ext4 root rw
2 1 0:2 / /a/b rw - tmpfs hidden rw
3 1 0:3 / /a rw - nfs4 covering rw
4 1 0:4 / /c rw - lustre lower rw
5 4 0:5 / /c rw - fuse.stagefs upper rw,user_id=7
6 5 0:6 / /c/with\040space rw - tmpfs inner rw
`)
	for path, want := range map[string]string{
		"/": "root", "/ab": "root", "/a": "covering", "/a/b/x": "covering", "/c/x": "upper", "/c/with space/x": "inner",
	} {
		if got := table.Holder(path).Source; got != want {
			t.Errorf("%s is held by %s, want %s", path, got, want)
		}
	}
	if m := table.Holder("/c"); !m.IsStagefs() || !m.Remote() || m.Owner != 7 || m.Device != "0:5" {
		t.Errorf("got %+v", m)
	}
}

func TestFindFollowsLinksUpToAMountAndNotInsideIt(t *testing.T) {
	dir := t.TempDir()
	for _, err := range []error{
		os.Mkdir(dir+"/mnt", 0o700), os.Symlink("mnt/sub", dir+"/link"), os.Symlink("/", dir+"/mnt/inner"),
		os.Symlink("loop", dir+"/loop"),
	} {
		if err != nil {
			t.Fatal(err)
		}
	}
	table := tableOf(t, fmt.Sprintf(`1 0 8:1 / / rw - ext4 root rw
2 1 0:2 / %[1]s/mnt rw - fuse.stagefs cache rw
3 1 0:2 /deep %[1]s/bind rw - fuse.stagefs cache rw
`, dir))
	t.Chdir(dir)
	for path, want := range map[string]string{
		"mnt/": ".", "./link/x": "sub/x", "link/..": ".", "mnt/inner/y": "inner/y", dir + "/bind/z": "deep/z", "mnt/..": "", "mntx": "",
	} {
		if _, rel, found, err := table.Find(path); rel != want || found != (want != "") || err != nil {
			t.Errorf("%s gave %q, %v, %v; want %q", path, rel, found, err, want)
		}
	}
	if _, _, _, err := table.Find("loop"); err == nil {
		t.Error("a loop of links was followed to an end")
	}
}
