package faults

import (
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
)

var quoted = regexp.MustCompile("`([^`\n]+)`")

func TestTroubleshootingQuotesOnlyMessagesThatExist(t *testing.T) {
	var source strings.Builder
	err := filepath.WalkDir("../..", func(path string, _ fs.DirEntry, err error) error {
		if err == nil && strings.HasSuffix(path, ".go") && !strings.HasSuffix(path, "_test.go") {
			var text []byte
			text, err = os.ReadFile(path)
			source.Write(text)
		}
		return err
	})
	if err != nil {
		t.Fatal(err)
	}
	page, err := os.ReadFile("../../docs/troubleshooting.md")
	if err != nil {
		t.Fatal(err)
	}
	for _, match := range quoted.FindAllStringSubmatch(string(page), -1) {
		text := match[1]
		message := strings.Contains(text, " ") && !strings.HasPrefix(text, "stagefs ") && !strings.Contains(" "+text, " -")
		if message && !strings.Contains(source.String(), text) {
			t.Errorf("stagefs never says %q", text)
		}
	}
}
