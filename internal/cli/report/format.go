package report

import (
	"fmt"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/dustin/go-humanize"
	"github.com/dustin/go-humanize/english"

	"stagefs/internal/cli/job/layout"
	"stagefs/internal/service/control"
)

// IsPlain tells whether text is UTF-8 that can neither break a line nor drive a terminal.
func IsPlain(text string) bool {
	return utf8.ValidString(text) && !strings.ContainsFunc(text, unprintable)
}

// printable quotes text that is not plain, or that could be mistaken for quoted text.
func printable[T ~string](text T) string {
	if strings.HasPrefix(string(text), `"`) {
		return strconv.Quote(string(text))
	}
	return PrintableMessage(string(text))
}

// PrintableMessage quotes a message that is not plain, as one with a file name in it may be. Unlike
// printable it leaves a leading quote alone, since many messages start with a path in quotes.
func PrintableMessage(text string) string {
	if IsPlain(text) {
		return text
	}
	return strconv.Quote(text)
}

// ShellWord quotes text for pasting into any POSIX shell. Bytes that would break the line or drive
// the terminal are left for printf to make, since dash does not know $'\ooo'.
func ShellWord(path control.Path) string {
	text := string(path)
	if IsPlain(text) {
		return layout.Quote(text)
	}
	body := strings.TrimRight(text, "\n")
	var format strings.Builder
	for i, b := range []byte(body) {
		special := strings.ContainsRune(`'\!%`, rune(b)) || i == 0 && b == '-'
		if b >= ' ' && b <= '~' && !special {
			format.WriteByte(b)
		} else {
			fmt.Fprintf(&format, `\%03o`, b)
		}
	}
	// A command's output loses its last newlines. The third character of IFS is one.
	newlines := strings.Repeat("${IFS#??}", len(text)-len(body))
	return `"$(printf '` + format.String() + `')` + newlines + `"`
}

func unprintable(r rune) bool { return !strconv.IsPrint(r) }

// Size writes bytes as people read them, such as "1.5 GiB".
func Size(bytes int64) string {
	return humanize.IBytes(uint64(max(bytes, 0)))
}

// Count writes a number of things, such as "1 file" or "1,200 files".
func Count(n int64, thing string) string {
	return humanize.Comma(n) + " " + english.PluralWord(int(n), thing, "")
}

// percent rounds down, so that 100% means all. It is a dash when there is nothing to divide.
func percent(part, whole int64) string {
	if whole <= 0 {
		return "-"
	}
	return fmt.Sprintf("%d%%", int(100*float64(part)/float64(whole)))
}
