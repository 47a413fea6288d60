package report

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"stagefs/internal/service/control"
)

func TestThePrintedCommandRestoresAFileOfAnyName(t *testing.T) {
	for _, name := range []string{"a.pt", "a b.pt", "it's $(echo x) `id` *.pt", "-n!é.pt", "a\nb\x1b[2J\xff'\\7.pt\n"} {
		dir := t.TempDir()
		path, previous := filepath.Join(dir, name), filepath.Join(dir, "."+name+".previous")
		if err := os.WriteFile(previous, []byte("good"), 0o600); err != nil {
			t.Fatal(err)
		}
		var outcome Outcome
		outcome.Kept = []control.KeptFile{{Path: control.Path(path), Previous: control.Path(previous)}}
		line := strings.Join(Damage([]Outcome{outcome}), "\n")
		expect(t, line, nil, "the job failed")
		_, command, _ := strings.Cut(line, "before it: ")
		if output, err := exec.CommandContext(t.Context(), "bash", "-c", command).CombinedOutput(); err != nil {
			t.Errorf("%s: %v: %s", command, err, output)
		}
		if got, err := os.ReadFile(path); string(got) != "good" {
			t.Errorf("after %s, the file holds %q (%v)", command, got, err)
		}
	}
}

func TestTheSummaryNamesStaleAnswersAndLostWritesInTheScratchToo(t *testing.T) {
	origin := Outcome{Spec: control.MountSpec{Origin: "/data"}, MountStatus: busyNode()[0].Mounts[2]}
	scratch := Outcome{Spec: control.MountSpec{Scratch: &control.Size{}}, MountStatus: busyNode()[0].Mounts[3]}
	scratch.LostWrites, scratch.WriteErrors = 1, []string{`"array": no space`}
	expect(t, strings.Join(Summary([]Outcome{origin, scratch}), "\n"), nil,
		"/data: 7 stale answers", "/data: 2 writes failed", "scratch: 1 write failed", `scratch: "array": no space`)
}
