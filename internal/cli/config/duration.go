package config

import (
	"errors"
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"time"

	"stagefs/internal/service/control"
)

const day = 24 * time.Hour

var errNotDuration = errors.New("write a duration such as 30s, 10m, 1h30m, 2d or forever")

var (
	termPattern = regexp.MustCompile(`^(\d+\.?\d*|\.\d+)[\s\p{Zs}]*([a-zµ]*)\s*`)

	// time.ParseDuration knows neither days nor words.
	timeUnits = map[string]time.Duration{
		"ns": time.Nanosecond, "us": time.Microsecond, "µs": time.Microsecond, "ms": time.Millisecond,
		"s": time.Second, "sec": time.Second, "secs": time.Second, "second": time.Second, "seconds": time.Second,
		"m": time.Minute, "min": time.Minute, "mins": time.Minute, "minute": time.Minute, "minutes": time.Minute,
		"h": time.Hour, "hr": time.Hour, "hrs": time.Hour, "hour": time.Hour, "hours": time.Hour,
		"d": day, "day": day, "days": day, "w": 7 * day, "week": 7 * day, "weeks": 7 * day,
	}
)

// parseDuration reads a duration such as 30s, 1h30m, 2 days, 0 or forever.
func parseDuration(text string) (time.Duration, error) {
	if len(text) > maxQuantity {
		return 0, errTooLong
	}
	text = fold(text)
	switch {
	case text == "":
		return 0, errNotDuration
	case text == "forever":
		return control.Forever, nil
	case text == "0":
		return 0, nil
	case strings.HasPrefix(text, "-"):
		return 0, errors.New("a duration cannot be negative")
	}
	var total float64
	for rest := text; rest != ""; {
		term := termPattern.FindStringSubmatch(rest)
		if term != nil && term[1] == text {
			return 0, fmt.Errorf("add a unit, as in %ss or %sm", text, text)
		}
		if term == nil || timeUnits[term[2]] == 0 {
			return 0, errNotDuration
		}
		number, _ := strconv.ParseFloat(term[1], 64)
		total += number * float64(timeUnits[term[2]])
		rest = rest[len(term[0]):]
	}
	if total > float64(100*365*day) {
		return 0, errors.New("it is over 100 years; write forever")
	}
	return time.Duration(total + 0.5), nil
}

// parseTimeout gives 0 for none.
func parseTimeout(text string) (time.Duration, error) {
	if word := fold(text); word == "none" || word == "forever" {
		return 0, nil
	}
	return parseDuration(text)
}
