package config

import (
	"errors"
	"fmt"
	"math"
	"regexp"
	"strconv"
	"strings"

	"github.com/dustin/go-humanize"

	"stagefs/internal/service/control"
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

// applyScratch reads SIZE, SIZE:hard, SIZE:soft or auto.
func applyScratch(s *Settings, words []string) error {
	text, kind, hasKind := strings.Cut(words[0], ":")
	if hasKind && fold(kind) != "soft" && fold(kind) != "hard" {
		return errors.New("a size may end in :soft or :hard, as in 200G:soft")
	}
	if fold(text) == "auto" {
		if fold(kind) == "hard" {
			return errors.New("a hard scratch needs a size, as in 200G. Leave out :hard for one that needs none")
		}
		s.Scratch, s.SoftScratch = &control.Size{}, true
		return nil
	}
	size, err := parseScratch(text)
	if err != nil {
		return err
	}
	s.Scratch = size
	s.SoftScratch = size != nil && fold(kind) == "soft"
	return nil
}

// smallBareSize matches a number of bytes under a million, which nobody means as the size of a disk.
var smallBareSize = regexp.MustCompile(`^([1-9]\d{0,5})(:\w+)?$`)

// missingUnit warns of a size such as --scratch 80, which is 80 bytes.
func missingUnit(name string, value given) (warnings []string) {
	isSize := name == "scratch" || name == "cache-size" || name == "min-free"
	parts := smallBareSize.FindStringSubmatch(fold(value.words[0]))
	if !isSize || parts == nil {
		return nil
	}
	return []string{fmt.Sprintf("%s is %s bytes, because it has no unit. Did you mean %[2]sG?", value.where, parts[1])}
}
