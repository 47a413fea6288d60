package report

import (
	"context"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	"stagefs/internal/service/control"
)

const (
	watchInterval = time.Second
	clearScreen   = "\x1b[H\x1b[2J"
	watchColumns  = "%-8s %8s %11s %11s %11s %20s %5s\n" // 80 in all
	recentSamples = 5                                    // that a terminal shows
)

// Watch writes a line a second for each cache until ctx ends. On a terminal it redraws the latest
// lines above the whole status. Only the first read's failure ends it: a later one is shown, because
// a daemon that is being replaced is soon back.
func Watch(ctx context.Context, w io.Writer, terminal bool, read func() ([]control.Status, error)) error {
	statuses, err := read()
	if err != nil {
		return err
	}
	header := fmt.Sprintf(watchColumns, "TIME", "HIT RATE", "FROM CACHE", "FETCHED", "WRITTEN", "SPACE", "FILLS")
	ticker := time.NewTicker(watchInterval)
	defer ticker.Stop()

	var earlier sample
	var recent []string
	for unprinted := header; ; unprinted = "" {
		now := sample{time.Now(), statuses}
		var lines string
		if err == nil {
			lines, earlier = now.linesSince(earlier), now
		} else {
			lines = now.clock() + "  " + printable(err.Error()) + "\n"
		}
		frame := unprinted + lines
		if terminal {
			recent = append(recent[max(len(recent)+1-recentSamples, 0):], lines)
			var details strings.Builder
			_ = Text(&details, earlier.statuses) // A Builder cannot fail.
			frame = clearScreen + header + strings.Join(recent, "") + "\n" + details.String()
		}
		if _, err := io.WriteString(w, frame); err != nil {
			return err
		}
		select {
		case <-ctx.Done():
			return nil
		case <-ticker.C:
		}
		statuses, err = read()
	}
}

type sample struct {
	at       time.Time
	statuses []control.Status
}

func (s sample) clock() string { return s.at.Format(time.TimeOnly) }

// linesSince has a line for each cache. One that is new has no rates yet, and its hit rate so far.
func (s sample) linesSince(earlier sample) string {
	if len(s.statuses) == 0 {
		return s.clock() + "  nothing is mounted\n"
	}
	var lines strings.Builder
	for _, status := range s.statuses {
		before, known := s.predecessor(status, earlier)
		speed := func(bytes int64) string {
			if !known {
				return "-"
			}
			return Size(int64(float64(bytes)/s.at.Sub(earlier.at).Seconds())) + "/s"
		}
		if len(s.statuses) > 1 {
			fmt.Fprintf(&lines, "%s:\n", printable(status.Cache.Dir))
		}
		t, c := trafficBetween(before.Mounts, status.Mounts), status.Cache
		fmt.Fprintf(&lines, watchColumns, s.clock(), percent(t.hit, t.hit+t.missed), speed(t.hit), speed(t.fetched),
			speed(t.written), Size(c.UsedBytes)+" of "+Size(c.LimitBytes), fmt.Sprint(c.Fills))
	}
	return lines.String()
}

// predecessor finds one of the sample's caches in an earlier sample. Jobs with a private /var/tmp
// have different caches at one path, so the daemon has to match too, unless it has been replaced.
func (s sample) predecessor(status control.Status, earlier sample) (before control.Status, known bool) {
	for _, old := range earlier.statuses {
		if old.Cache.Dir != status.Cache.Dir {
			continue
		}
		sameDaemon := func(now control.Status) bool {
			return now.Cache.Dir == old.Cache.Dir && now.Daemon.PID == old.Daemon.PID
		}
		if sameDaemon(status) {
			return old, true
		}
		if !slices.ContainsFunc(s.statuses, sameDaemon) {
			before, known = old, true
		}
	}
	return before, known
}

type traffic struct{ hit, missed, fetched, written int64 }

// trafficBetween goes mount by mount, so that one that ends does not hide the others' reads.
func trafficBetween(before, after []control.MountStatus) traffic {
	old := map[mountName]control.MountStatus{}
	for name, m := range named(before) {
		old[name] = m
	}
	var t traffic
	for name, m := range named(after) {
		t.hit += max(m.HitBytes-old[name].HitBytes, 0)
		t.missed += max(m.MissBytes-old[name].MissBytes, 0)
		t.fetched += max(m.FetchedBytes-old[name].FetchedBytes, 0)
		t.written += max(m.WrittenBytes-old[name].WrittenBytes, 0)
	}
	return t
}
