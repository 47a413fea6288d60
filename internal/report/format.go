package report

import (
	"fmt"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/dustin/go-humanize"
	"github.com/dustin/go-humanize/english"
)

// printable quotes text that would otherwise break a line, drive a terminal or not be UTF-8.
func printable[T ~string](text T) string {
	s := string(text)
	if utf8.ValidString(s) && !strings.HasPrefix(s, `"`) && !strings.ContainsFunc(s, unprintable) {
		return s
	}
	return strconv.Quote(s)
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
