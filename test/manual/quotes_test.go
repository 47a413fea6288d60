package manual

import (
	"go/scanner"
	"go/token"
	"io/fs"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"testing"
)

// sources joins what extract takes from each Go file whose path is wanted.
func sources(t *testing.T, wanted func(path string) bool, extract func(source string) string) string {
	t.Helper()
	var text strings.Builder
	err := filepath.WalkDir(top, func(path string, _ fs.DirEntry, err error) error {
		if err == nil && strings.HasSuffix(path, ".go") && wanted(path) {
			text.WriteString(extract(read(t, path)))
		}
		return err
	})
	if err != nil {
		t.Fatal(err)
	}
	return text.String()
}

func isTest(path string) bool { return strings.HasSuffix(path, "_test.go") }

func isProduct(path string) bool { return !isTest(path) && !strings.HasPrefix(path, top+"/test/") }

// stringsOf gives the string literals of a Go file, one to a line. Those that a plus sign joins share a line.
func stringsOf(source string) string {
	var tokens scanner.Scanner
	tokens.Init(token.NewFileSet().AddFile("", -1, len(source)), []byte(source), nil, 0)
	var text strings.Builder
	for {
		switch _, kind, literal := tokens.Scan(); kind {
		case token.EOF:
			return text.String()
		case token.STRING:
			value, _ := strconv.Unquote(literal)
			text.WriteString(value)
		case token.ADD:
		default:
			text.WriteByte('\n')
		}
	}
}

func TestACommentIsNotAMessage(t *testing.T) {
	got := stringsOf("package p\n// the disk is \"full\"\nvar m = \"the origin \" +\n`is down` /* for good */\n")
	if strings.TrimSpace(got) != "the origin is down" {
		t.Errorf("got %q", got)
	}
}

func TestEveryTestThatIsNamedForTheSemanticsExists(t *testing.T) {
	tests := sources(t, isTest, func(source string) string { return source })
	names := regexp.MustCompile(`\bTest[A-Z]\w+`).FindAllString(read(t, top+"/test/semantics.md"), -1)
	if len(names) == 0 {
		t.Error("no test is named")
	}
	for _, name := range names {
		if !strings.Contains(tests, "\nfunc "+name+"(") {
			t.Errorf("there is no %s", name)
		}
	}
}

func TestTroubleshootingQuotesOnlyMessagesThatExist(t *testing.T) {
	messages := sources(t, isProduct, stringsOf)
	for _, match := range regexp.MustCompile("`([^`\n]+)`").FindAllStringSubmatch(read(t, top+"/docs/troubleshooting.md"), -1) {
		text := match[1]
		message := strings.Contains(text, " ") && !strings.HasPrefix(text, "stagefs ") && !strings.Contains(" "+text, " -")
		if message && !strings.Contains(messages, text) {
			t.Errorf("stagefs never says %q", text)
		}
	}
}
