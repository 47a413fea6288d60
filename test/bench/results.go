package main

import (
	"fmt"
	"os"
	"strings"
	"unicode/utf8"

	"github.com/dustin/go-humanize"
)

const (
	performancePage = "docs/performance.md"
	regressionPage  = "test/bench/README.md"
	readmePage      = "README.md"
	hardwareMarker  = "hardware"
	chartFile       = "docs/performance.svg"
)

// results is what a section has to say.
type results struct {
	figures, targets table // the first row of figures is its heading
	met              int
	chart, headline  string
}

func (r *results) row(cells ...string) { r.figures = append(r.figures, cells) }

func (r *results) atMost(what string, got, limit float64, show func(float64) string) {
	r.judge(what, show(got), "at most "+show(limit), got <= limit)
}

func (r *results) atLeast(what string, got, limit float64, show func(float64) string) {
	r.judge(what, show(got), "at least "+show(limit), got >= limit)
}

func (r *results) judge(what, got, target string, ok bool) {
	verdict := "MISS"
	if ok {
		verdict = "ok"
		r.met++
	}
	r.targets = append(r.targets, []string{what, got, target, verdict})
}

// verdicts is for whoever runs the benchmark. The pages get only the figures.
func (r *results) verdicts() string {
	if len(r.targets) == 0 {
		return ""
	}
	return append(table{{"", "Measured", "Target", "Result"}}, r.targets...).String() + "\n"
}

// table prints as Markdown, padded so that it reads well in a terminal too.
type table [][]string

func (t table) String() string {
	widths := make([]int, len(t[0]))
	for _, row := range t {
		for i, cell := range row {
			widths[i] = max(widths[i], utf8.RuneCountInString(cell), 3)
		}
	}
	var text strings.Builder
	for at, row := range t {
		fmt.Fprintf(&text, "| %-*s |", widths[0], row[0])
		rule := "|" + strings.Repeat("-", widths[0]+2) + "|"
		for i := 1; i < len(row); i++ {
			format, end := " %*s |", ":|"
			if isCode := strings.HasPrefix(t[len(t)-1][i], "`"); isCode {
				format, end = " %-*s |", "-|"
			}
			fmt.Fprintf(&text, format, widths[i], row[i])
			rule += strings.Repeat("-", widths[i]+1) + end
		}
		if at == 0 {
			text.WriteString("\n" + rule)
		}
		text.WriteString("\n")
	}
	return text.String()
}

func duration(seconds float64) string {
	switch {
	case seconds >= 1:
		return fmt.Sprintf("%.2f s", seconds)
	case seconds >= 10e-3:
		return fmt.Sprintf("%.0f ms", seconds*1e3)
	case seconds >= 1e-3:
		return fmt.Sprintf("%.1f ms", seconds*1e3)
	}
	return fmt.Sprintf("%.1f µs", seconds*1e6)
}

func times(ratio float64) string     { return fmt.Sprintf("%.2f×", ratio) }
func megabytes(bytes float64) string { return fmt.Sprintf("%.0f MB", bytes/1e6) }
func amount(bytes int) string        { return humanize.IBytes(uint64(bytes)) }
func count(n int) string             { return humanize.Comma(int64(n)) }

// cutAtMarkers returns a section of a page, and what lies before and after it, markers included.
func cutAtMarkers(path, name string) (before, section, after string, err error) {
	page, err := os.ReadFile(path)
	if err != nil {
		return "", "", "", err
	}
	opening, closing := "<!-- bench:"+name+" -->\n", "<!-- /bench:"+name+" -->"
	before, rest, _ := strings.Cut(string(page), opening)
	section, after, found := strings.Cut(rest, closing)
	if !found {
		return "", "", "", fmt.Errorf("%s has no %q followed by %q", path, opening, closing)
	}
	return before + opening, section, closing + after, nil
}

// replaceBetweenMarkers rewrites one section of a page, and leaves the rest.
func replaceBetweenMarkers(path, name, text string) error {
	before, _, after, err := cutAtMarkers(path, name)
	if err != nil {
		return err
	}
	return os.WriteFile(path, []byte(before+"\n"+text+"\n"+after), 0o644)
}

// readBetweenMarkers returns the table that an earlier run wrote.
func readBetweenMarkers(path, name string) (t table, err error) {
	_, section, _, err := cutAtMarkers(path, name)
	for line := range strings.Lines(section) {
		if !strings.HasPrefix(line, "| ") {
			continue
		}
		cells := strings.Split(strings.Trim(line, "|\n"), "|")
		for i := range cells {
			cells[i] = strings.TrimSpace(cells[i])
		}
		t = append(t, cells)
	}
	return t, err
}
