package config

import (
	"strconv"
	"strings"
	"testing"
	"time"

	"stagefs/internal/service/control"
)

var goodSizes = map[string]control.Size{
	"0": {}, "4096": {Bytes: 4096}, "12B": {Bytes: 12}, "500G": {Bytes: 500 << 30}, "500g": {Bytes: 500 << 30},
	" 500 GiB\r": {Bytes: 500 << 30}, "500\u00a0Gi": {Bytes: 500 << 30}, "1.5tb": {Bytes: 1.5e12}, ".5M": {Bytes: 1 << 19},
	"7E": {Bytes: 7 << 60}, "80%": {Percent: 80}, "0.5 %": {Percent: 0.5}, "100%": {Percent: 100},
}

var badSizes = []string{
	"", "lots", "G", "-1G", "-0", "NaN", "Inf", "nan%", "101%", "8E", "99999999999999999999", "1,5G", "1e3", "1.5",
	"5 G B", "1G1", "0x10", "٣G", "1..2G", strings.Repeat("0", 64) + "1G",
}

func TestSizesAreReadAsPeopleTypeThem(t *testing.T) {
	for text, want := range goodSizes {
		if got, err := parseSize(text); got != want || err != nil {
			t.Errorf("%q gave %+v, %v", text, got, err)
		}
	}
}

func TestWhatIsNoSizeIsRefused(t *testing.T) {
	for _, text := range badSizes {
		if got, err := parseSize(text); err == nil {
			t.Errorf("%q gave %+v", text, got)
		}
	}
}

func TestDurationsAreReadAsPeopleTypeThem(t *testing.T) {
	for text, want := range map[string]time.Duration{
		"0": 0, "0s": 0, "250ms": 250 * time.Millisecond, "1h30m": 90 * time.Minute, "1h 30 min": 90 * time.Minute,
		"1.5d": 36 * time.Hour, "2 Days": 48 * time.Hour, "0.3s": 300 * time.Millisecond, "Forever": control.Forever,
	} {
		if got, err := parseDuration(text); got != want || err != nil {
			t.Errorf("%q gave %v, %v", text, got, err)
		}
	}
	for _, text := range []string{"", "30", "-1s", "1h30", "soon", "1:00:00", "999999999d", "5 months", "1,5s", "NaNs"} {
		if got, err := parseDuration(text); err == nil {
			t.Errorf("%q gave %v", text, got)
		}
	}
}

func FuzzSize(f *testing.F) {
	for text := range goodSizes {
		f.Add(text)
	}
	for _, text := range badSizes {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		size, err := parseSize(text)
		if err != nil {
			return
		}
		inRange := size.Bytes >= 0 && size.Percent >= 0 && size.Percent <= 100
		if !inRange || size.Bytes != 0 && size.Percent != 0 || len(text) > maxQuantity {
			t.Fatalf("%q gave %+v", text, size)
		}
		if again, err := parseSize(strconv.FormatInt(size.Bytes, 10)); err != nil || again.Bytes != size.Bytes {
			t.Fatalf("%q gave %d, which reads back as %d, %v", text, size.Bytes, again.Bytes, err)
		}
	})
}

func FuzzDuration(f *testing.F) {
	for _, text := range []string{"0", "1h30m", "1.5 days", "forever", "-1s", "999999999d"} {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		got, err := parseDuration(text)
		if err != nil {
			return
		}
		standard, unknown := time.ParseDuration(text)
		if got < 0 || len(text) > maxQuantity || unknown == nil && (got-standard).Abs() > time.Millisecond {
			t.Fatalf("%q gave %v", text, got)
		}
	})
}
