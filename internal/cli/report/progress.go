package report

import (
	"fmt"
	"io"
	"os"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/vbauerster/mpb/v8"
	"github.com/vbauerster/mpb/v8/decor"
	"golang.org/x/term"

	"stagefs/internal/sys/copying"
)

// IsTerminal tells whether a person is watching what is written to w.
func IsTerminal(w io.Writer) bool {
	file, isFile := w.(*os.File)
	return isFile && term.IsTerminal(int(file.Fd()))
}

// Bar shows on a terminal how many bytes have been copied. What is written to it appears above it.
type Bar struct {
	screen *mpb.Progress
	bar    *mpb.Bar
}

// NewBar draws a bar until End, for copying that began at that time.
func NewBar(terminal io.Writer, began time.Time) *Bar {
	screen := mpb.New(mpb.WithOutput(terminal))
	return &Bar{screen: screen, bar: screen.AddBar(0,
		mpb.PrependDecorators(decor.CountersKibiByte("% .1f / % .1f")),
		mpb.AppendDecorators(decor.Percentage(), decor.NewAverageSpeed(decor.SizeB1024(0), "  % .1f  ", began),
			decor.NewAverageETA(decor.ET_STYLE_GO, began, nil)))}
}

func (b *Bar) Write(text []byte) (int, error) { return b.screen.Write(text) }

// Set moves the bar.
func (b *Bar) Set(done, total int64) {
	b.bar.SetTotal(total, false)
	b.bar.SetCurrent(done)
}

// End removes the bar.
func (b *Bar) End() {
	b.bar.Abort(true)
	b.screen.Wait()
}

const (
	// briefCopy is how long a copy may take with nothing said.
	briefCopy = 2 * time.Second
	// linePause keeps a long copy from filling a job's log.
	linePause = 30 * time.Second
)

// Meter shows how a long copy goes: in a line now and then, or with a bar on a terminal.
type Meter struct {
	to          io.Writer
	title       string
	began, next time.Time
	bar         *Bar
}

// NewMeter is for a copy that begins now. action and object say what it is, as in "staging out to" and a path.
func NewMeter(to io.Writer, action, object string) *Meter {
	return &Meter{to: to, title: action + " " + printable(object), began: time.Now(), next: time.Now().Add(briefCopy)}
}

// Show may be called as often as the figures change.
func (m *Meter) Show(p copying.Progress) {
	if m.bar == nil && p.TotalFiles+p.TotalBytes > 0 && time.Now().After(m.next) {
		m.next = time.Now().Add(linePause)
		files := ""
		if p.TotalFiles > 0 {
			files = fmt.Sprintf("%s of %s, ", humanize.Comma(p.Files), Count(p.TotalFiles, "file"))
		}
		fmt.Fprintf(m.to, "stagefs: %s: %s%s of %s\n", m.title, files, Size(p.Bytes), Size(p.TotalBytes))
		if IsTerminal(m.to) {
			m.bar = NewBar(m.to, m.began)
		}
	}
	if m.bar != nil {
		m.bar.Set(p.Bytes, p.TotalBytes)
	}
}

// End comes before anything else is written.
func (m *Meter) End() {
	if m.bar != nil {
		m.bar.End()
	}
}
