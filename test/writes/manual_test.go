package writes

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
)

func TestEveryTestThatTheSemanticsPageNamesExists(t *testing.T) {
	paths, err := filepath.Glob("../*/*_test.go")
	if err != nil {
		t.Fatal(err)
	}
	read := func(path string) string {
		text, err := os.ReadFile(path)
		if err != nil {
			t.Fatal(err)
		}
		return string(text)
	}
	var sources strings.Builder
	for _, path := range paths {
		sources.WriteString(read(path))
	}
	for _, name := range regexp.MustCompile(`\bTest[A-Z]\w+`).FindAllString(read("../../docs/semantics.md"), -1) {
		if !strings.Contains(sources.String(), "func "+name+"(") {
			t.Errorf("there is no %s", name)
		}
	}
}
