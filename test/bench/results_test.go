package main

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

func TestEverySectionHasItsPlaceAndARerunReplacesOnlyThat(t *testing.T) {
	for _, name := range []string{performancePage, regressionPage} {
		others := func(s section) bool { return s.page() != name }
		rewriteTwice(t, name, slices.DeleteFunc(slices.Clone(sections), others))
	}
}

func rewriteTwice(t *testing.T, name string, sections []section) {
	t.Helper()
	original, err := os.ReadFile(filepath.Join("..", "..", name))
	if err != nil {
		t.Fatal(err)
	}
	page := filepath.Join(t.TempDir(), "page.md")
	if err := os.WriteFile(page, original, 0o644); err != nil {
		t.Fatal(err)
	}
	for _, run := range []string{"first run", "second run"} {
		for _, s := range sections {
			if err := replaceBetweenMarkers(page, s.name, run+"\n"); err != nil {
				t.Fatal(err)
			}
		}
	}
	got, _ := os.ReadFile(page)
	if text := string(got); strings.Contains(text, "first run") || strings.Count(text, "second run") != len(sections) ||
		strings.Count(text, "\n#") != strings.Count(string(original), "\n#") {
		t.Errorf("the page became:\n%s", got)
	}
	if err := replaceBetweenMarkers(page, hardwareMarker, ""); err != nil {
		t.Error(err)
	}
	if replaceBetweenMarkers(page, "unknown", "") == nil {
		t.Error("a section without markers was dropped in silence")
	}
}

func TestAFigureBeyondItsTargetIsAMiss(t *testing.T) {
	var r results
	r.atMost("slow", 1.26, 1.25, times)
	r.atMost("quick", 1.25, 1.25, times)
	r.atLeast("few", 0.9, 1, times)
	if text := r.verdicts(); r.met != 1 || strings.Count(text, "MISS") != 2 {
		t.Errorf("%d met:\n%s", r.met, text)
	}
}

func TestARunOfSomeJobsKeepsTheFiguresOfTheRest(t *testing.T) {
	heading := []string{"Job", "Run on", "Time"}
	earlier := table{heading, {"a", "Origin", "9.00 s"}, {"b", "rclone 1.2, next job", "250 ms"}, {"gone", "Origin", "1.00 s"}}
	page := filepath.Join(t.TempDir(), "page.md")
	if err := os.WriteFile(page, []byte("<!-- bench:jobs -->\n"+earlier.String()+"<!-- /bench:jobs -->"), 0o644); err != nil {
		t.Fatal(err)
	}
	read, err := readBetweenMarkers(page, "jobs")
	if err != nil {
		t.Fatal(err)
	}
	headline, groups := summarizeJobs(mergeJobs([]string{"a", "b"}, table{heading, {"a", "Origin", "2.00 s"}}, read))
	want := table{{"Whole job", "Command", "a", "b"}, {"Origin", "`JOB`", "2.00 s", "-"}, {"rclone 1.2, next job", rcloneLine, "-", "250 ms"}}
	if headline.String() != want.String() || groups[1].bars[0].seconds != 0.25 {
		t.Errorf("got\n%s%v", headline, groups)
	}
}
