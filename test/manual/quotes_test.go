package manual

import (
	"io/fs"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
)

// sources joins the text of all Go files: the tests, or the rest.
func sources(t *testing.T, tests bool) string {
	t.Helper()
	var text strings.Builder
	err := filepath.WalkDir(top, func(path string, _ fs.DirEntry, err error) error {
		if err == nil && strings.HasSuffix(path, ".go") && strings.HasSuffix(path, "_test.go") == tests {
			text.WriteString(read(t, path))
		}
		return err
	})
	if err != nil {
		t.Fatal(err)
	}
	return text.String()
}

func TestEveryTestThatTheSemanticsPageNamesExists(t *testing.T) {
	tests := sources(t, true)
	for _, name := range regexp.MustCompile(`\bTest[A-Z]\w+`).FindAllString(read(t, top+"/docs/semantics.md"), -1) {
		if !strings.Contains(tests, "func "+name+"(") {
			t.Errorf("there is no %s", name)
		}
	}
}

func TestTroubleshootingQuotesOnlyMessagesThatExist(t *testing.T) {
	product := sources(t, false)
	for _, match := range regexp.MustCompile("`([^`\n]+)`").FindAllStringSubmatch(read(t, top+"/docs/troubleshooting.md"), -1) {
		text := match[1]
		message := strings.Contains(text, " ") && !strings.HasPrefix(text, "stagefs ") && !strings.Contains(" "+text, " -")
		if message && !strings.Contains(product, text) {
			t.Errorf("stagefs never says %q", text)
		}
	}
}
