package config

import (
	"errors"
	"fmt"
	"math"
	"regexp"
	"strconv"
	"strings"

	"github.com/dustin/go-humanize"

	"stagefs/internal/control"
)

// maxQuantity is the length, in bytes, of the longest size or duration.
const maxQuantity = 64

var errTooLong = fmt.Errorf("it is longer than %d characters", maxQuantity)

var sizePattern = regexp.MustCompile(`^(\d+\.?\d*|\.\d+)[\s\p{Zs}]*(%|b|[kmgtpe]i?b?|)$`)

// parseSize reads a size such as 500G, 500 GiB, 1.5tb or 80%. As in GNU's tools, G and GiB
// are powers of 1024 and GB is a power of 1000.
func parseSize(text string) (control.Size, error) {
	if len(text) > maxQuantity {
		return control.Size{}, errTooLong
	}
	parts := sizePattern.FindStringSubmatch(fold(text))
	switch {
	case parts != nil:
	case strings.HasPrefix(fold(text), "-"):
		return control.Size{}, errors.New("a size cannot be negative")
	case strings.Contains(text, ","):
		return control.Size{}, errors.New("a comma can mean two things in a size; write 1.5G or 1500G")
	default:
		return control.Size{}, errors.New("write a size such as 500G, 1.5 TiB or 80%")
	}
	number, unit := parts[1], parts[2]
	if unit == "%" {
		percent, err := strconv.ParseFloat(number, 64)
		if err != nil || percent > 100 {
			return control.Size{}, errors.New("a share of the disk is at most 100%")
		}
		return control.Size{Percent: percent}, nil
	}
	if len(unit) == 1 && unit != "b" {
		unit += "i"
	}
	bytes, err := humanize.ParseBytes(number + unit)
	switch {
	case err != nil || bytes > math.MaxInt64:
		return control.Size{}, errors.New("a size must be under 8 EiB")
	case (unit == "" || unit == "b") && !isWhole(number):
		return control.Size{}, fmt.Errorf("add a unit, as in %sG", number)
	}
	return control.Size{Bytes: int64(bytes)}, nil
}

func isWhole(number string) bool {
	_, fraction, _ := strings.Cut(number, ".")
	return strings.Trim(fraction, "0") == ""
}

func parseCacheSize(text string) (control.Size, error) {
	size, err := parseSize(text)
	if err == nil && size == (control.Size{}) {
		err = errors.New("a cache of no size holds nothing; write a size such as 500G or 80%")
	}
	return size, err
}

func parseScratch(text string) (*control.Size, error) {
	if fold(text) == "none" {
		text = "0"
	}
	size, err := parseSize(text)
	if size == (control.Size{}) {
		return nil, err
	}
	return &size, nil
}
