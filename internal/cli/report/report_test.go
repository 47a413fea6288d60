package report

import (
	"context"
	"errors"
	"os/exec"
	"strings"
	"testing"
	"testing/synctest"
	"time"
	"unicode/utf8"

	"stagefs/internal/service/control"
)

const oddPath = "/data/a\nb\x1b[2J\xff\"\\"

func busyNode() []control.Status {
	job := control.MountStatus{
		Point: "/data", Origin: "/data", OriginState: control.OriginUp, ReadOnly: true,
		HitBytes: 3 << 30, MissBytes: 1 << 30, FetchedBytes: 1 << 30, Opens: 1200,
	}
	return []control.Status{{
		Daemon: control.DaemonStatus{PID: 42, Version: "1.0"},
		Cache:  control.CacheStatus{Dir: "/cache", LimitBytes: 8 << 30, UsedBytes: 2 << 30, Files: 1, Fills: 3, Fault: "disk\nfull"},
		Mounts: []control.MountStatus{
			job, job,
			{Point: oddPath, Origin: oddPath, OriginState: control.OriginDown, OriginError: "not connected",
				SavesDiscarded: 1, SaveErrors: []string{oddPath + ": quota"},
				ServerPID: 43, Silent: true, StaleAnswers: 7, LostWrites: 2, WriteErrors: []string{oddPath + ": no space"},
				Kept: []control.KeptFile{{Path: oddPath, Previous: "/data/.a.previous"}}},
			{Point: "/tmp/s", Scratch: &control.ScratchStatus{LimitBytes: 1 << 30, Refusals: 2}},
		},
		Path: &control.PathStatus{Path: oddPath, CachedBytes: 5 << 20, CachedFiles: 2},
	}, {Cache: control.CacheStatus{Dir: "/cache"}}}
}

func expect(t *testing.T, got string, err error, wanted ...string) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
	for _, want := range wanted {
		if !strings.Contains(strings.Join(strings.Fields(got), " "), want) {
			t.Errorf("%q is missing from:\n%s", want, got)
		}
	}
	if !utf8.ValidString(got) || strings.Contains(got, "\x1b") || strings.Contains(got, "a\nb") {
		t.Errorf("not plain text: %q", got)
	}
}

func TestTextShowsSpaceHitRateAndTrouble(t *testing.T) {
	var out strings.Builder
	err := Text(&out, busyNode())
	expect(t, out.String(), err, "2.0 GiB of 8.0 GiB (25%), 1 file,", "hit rate 75%", "1,200 opens", "process 42",
		"down (not connected)", ": quota", "--scratch", "5.0 MiB in 2 files", `"disk\nfull"`, "not running",
		"process 43, not answering", "stale 7 answers", "lost 2 writes", ": no space", "mv /data/.a.previous \"$(printf '/data/a")
}

func TestTextSaysWhenNothingIsMounted(t *testing.T) {
	var out strings.Builder
	err := Text(&out, nil)
	expect(t, out.String(), err, "Nothing is mounted")
}

func TestIdenticalJobsGetDistinctSeries(t *testing.T) {
	var out strings.Builder
	err := Prometheus(&out, busyNode())
	expect(t, out.String(), err, "# TYPE stagefs_mount_hit_bytes_total counter", "stagefs_daemons 1",
		"stagefs_mount_stale_answers_total{", "stagefs_mount_lost_writes_total{", "stagefs_mount_kept_files{",
		`stagefs_mount_opens_total{cache="/cache",cache_number="0",mountpoint="/data",mount_number="1",origin="/data"} 1200`)
	seen := map[string]bool{}
	for line := range strings.Lines(out.String()) {
		name := line[:strings.LastIndexByte(line, ' ')]
		if seen[name] {
			t.Errorf("%s comes twice", name)
		}
		seen[name] = true
	}
}

func TestPromtoolAcceptsTheMetrics(t *testing.T) {
	if _, err := exec.LookPath("promtool"); err != nil {
		t.Skip("needs promtool, from Debian's prometheus package")
	}
	for _, statuses := range [][]control.Status{busyNode(), nil} {
		var out strings.Builder
		if err := Prometheus(&out, statuses); err != nil {
			t.Fatal(err)
		}
		check := exec.CommandContext(t.Context(), "promtool", "check", "metrics")
		check.Stdin = strings.NewReader(out.String())
		if said, err := check.CombinedOutput(); err != nil {
			t.Errorf("%v: %s", err, said)
		}
	}
}

// watch shows three seconds in which a job reads, another ends, and the daemon is briefly away.
func watch(t *testing.T, terminal bool) (string, error) {
	t.Helper()
	var out strings.Builder
	var err error
	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithTimeout(t.Context(), 3500*time.Millisecond)
		defer cancel()
		second := int64(-1)
		err = Watch(ctx, &out, terminal, func() ([]control.Status, error) {
			if second++; second == 2 {
				return nil, errors.New("no daemon answers")
			}
			statuses := busyNode()[:1]
			mounts := statuses[0].Mounts
			mounts[0].HitBytes += second * 90 << 20
			mounts[0].MissBytes += second * 10 << 20
			mounts[0].FetchedBytes += second * 20 << 20
			if second > 0 {
				statuses[0].Mounts = mounts[:1]
			}
			return statuses, nil
		})
	})
	return out.String(), err
}

func TestAPipedWatchIsOnePlainLineASecond(t *testing.T) {
	got, err := watch(t, false)
	const rates = " 90% 90 MiB/s 20 MiB/s 0 B/s 2.0 GiB of 8.0 GiB 3"
	expect(t, got, err, ":00 75% - - -", ":01"+rates, ":02 no daemon answers", ":03"+rates)
	for line := range strings.Lines(got) {
		if len(line) > 80+len("\n") {
			t.Errorf("over 80 columns: %q", line)
		}
	}
	if lines := strings.Count(got, "\n"); lines != 5 {
		t.Errorf("%d lines, want a header and four:\n%s", lines, got)
	}
}

func TestAWatchOnATerminalRedraws(t *testing.T) {
	got, err := watch(t, true)
	frames := strings.Split(got, clearScreen)[1:]
	if len(frames) != 4 {
		t.Fatalf("%d frames: %q", len(frames), got)
	}
	expect(t, frames[3], err, "HIT RATE", "90 MiB/s", "Mount /data")
}

func TestAWatchOfNothingReadableFailsAtOnce(t *testing.T) {
	failure := errors.New("not in a mount")
	err := Watch(t.Context(), &strings.Builder{}, false, func() ([]control.Status, error) { return nil, failure })
	if !errors.Is(err, failure) {
		t.Errorf("got %v", err)
	}
}

func TestAWatchTellsApartCachesAtOnePathAndKnowsOneWhoseDaemonWasReplaced(t *testing.T) {
	cache := func(pid int, hitBytes int64) control.Status {
		return control.Status{
			Daemon: control.DaemonStatus{PID: pid},
			Cache:  control.CacheStatus{Dir: "/var/tmp/cache"},
			Mounts: []control.MountStatus{{Point: "/data", Origin: "/data", HitBytes: hitBytes}},
		}
	}
	began := time.Now()
	earlier := sample{began, []control.Status{cache(1, 500<<20), cache(2, 0)}}
	for _, firstDaemon := range []int{1, 3} {
		now := sample{began.Add(time.Second), []control.Status{cache(firstDaemon, 510<<20), cache(2, 20<<20)}}
		expect(t, now.linesSince(earlier), nil, "100% 10 MiB/s", "100% 20 MiB/s")
	}
}
