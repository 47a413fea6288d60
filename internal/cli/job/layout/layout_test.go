package layout

import (
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"stagefs/internal/cli/config"
	"stagefs/internal/service/mounts"
)

func TestAShellReadsAQuotedWordBack(t *testing.T) {
	words := []string{"", "~", "a=b", "-n", "it's", "''", "$(id)", "`id`", "a\nb", "a\\", "*", "1[2]", "#", "a;b", "\xff", "a b"}
	for _, word := range words {
		output, err := exec.Command("sh", "-c", "printf '<%s>' "+Quote(word)).Output()
		if err != nil || string(output) != "<"+word+">" {
			t.Errorf("%q came back as %q, %v", word, output, err)
		}
	}
}

func TestNestedOriginsKeepTheirModesAndFlatOnesStayWritable(t *testing.T) {
	origin := rapid.Custom(func(t *rapid.T) config.Origin {
		names := rapid.SliceOfN(rapid.SampledFrom([]string{"a", "a-b", "b"}), 1, 3).Draw(t, "names")
		return config.Origin{Path: "/" + strings.Join(names, "/"), ReadOnly: rapid.Bool().Draw(t, "ro")}
	})
	rapid.Check(t, func(t *rapid.T) {
		origins := rapid.SliceOfN(origin, 0, 8).Draw(t, "origins")
		readOnly := map[string]bool{}
		for _, o := range origins {
			readOnly[o.Path] = o.ReadOnly
		}
		stack := Stack(origins)
		flat, _ := Flatten(origins)
		for path, want := range readOnly {
			if top := stack[innermost(stack, path)]; top.ReadOnly != want {
				t.Fatalf("%s is under %v", path, top)
			}
			over := slices.DeleteFunc(slices.Clone(flat), func(o config.Origin) bool { return !mounts.Within(path, o.Path) })
			if len(over) != 1 || over[0].ReadOnly && !want {
				t.Fatalf("flat, %s is under %v", path, over)
			}
		}
	})
}

func TestPruneRemovesLinksButNeitherTheirTargetsNorAnyFile(t *testing.T) {
	root, target := t.TempDir(), t.TempDir()
	kept := []string{filepath.Join(target, "data"), filepath.Join(root, "stray")}
	for _, path := range kept {
		if err := os.WriteFile(path, nil, 0o600); err != nil {
			t.Fatal(err)
		}
	}
	if err := Link(root, "/a/b/link", target); err != nil {
		t.Fatal(err)
	}
	if _, err := MakePoint(root, "/a/b/link/through"); err == nil {
		t.Error("MakePoint followed a link")
	}
	if err := Prune(root); err == nil || !strings.Contains(err.Error(), "stray") {
		t.Errorf("Prune gave %v", err)
	}
	inRoot, _ := filepath.Glob(root + "/*")
	inTarget, _ := filepath.Glob(target + "/*")
	if left := append(inTarget, inRoot...); !slices.Equal(left, kept) {
		t.Errorf("%q are left, not %q", left, kept)
	}
}

func TestBindListsKeepWhatIsThereAndSendTheOriginsOwnBindThroughTheMount(t *testing.T) {
	for _, c := range []struct{ root, before, after string }{
		{"", "", "/data"},
		{"", "/opt,", "/opt,/data"},
		{"", "/data:/data:ro,/opt", "/data:/data:ro,/opt"},
		{"/r", "/opt, /data/", "/opt,/r/data:/data,/r"},
		{"/r", "/data:/data:ro", "/r/data:/data:ro,/r"},
		{"/r", "/data:/mnt,/database", "/data:/mnt,/database,/r,/r/data:/data"},
	} {
		extended := func(list string) string {
			variables, _ := View{Root: c.root, Origins: []string{"/data"}}.Variables(func(name string) string {
				return map[string]string{"SINGULARITY_BINDPATH": list}[name]
			})
			return variables[slices.IndexFunc(variables, func(v Variable) bool { return v.Name == "APPTAINER_BINDPATH" })].Value
		}
		if got := extended(c.before); got != c.after || extended(got) != got {
			t.Errorf("%+v: got %q, and then %q", c, got, extended(got))
		}
	}
	if got := Without("/r", "APPTAINER_BINDPATH", "/r/a:/a:ro,/rest,/r,/r/b:/b"); got != "/a:/a:ro,/rest" {
		t.Errorf("without the job's binds: %q", got)
	}
}
