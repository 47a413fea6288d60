package config

import (
	"fmt"
	"io"
	"strings"

	"golang.org/x/sys/unix"
)

const maxList = 1 << 30

// ReadList reads paths, one to a line, and leaves out blank lines and those that start
// with #. If the text holds NUL bytes, as from find -print0, those alone end a path.
func ReadList(r io.Reader) ([]string, error) {
	raw, err := decode(r, maxList)
	if err != nil {
		return nil, err
	}
	text, end := string(raw), "\n"
	if strings.Contains(text, "\x00") {
		end = "\x00"
	} else if !strings.Contains(text, "\n") {
		end = "\r"
	}
	var paths []string
	number := 0
	for line := range strings.SplitSeq(text, end) {
		number++
		if end != "\x00" {
			line = strings.TrimRight(line, "\r")
			if bare := strings.TrimSpace(line); bare == "" || bare[0] == '#' {
				continue
			}
		}
		if len(line) >= unix.PathMax {
			return nil, fmt.Errorf("line %d is longer than a path can be (%d bytes)", number, unix.PathMax-1)
		}
		if line != "" {
			paths = append(paths, line)
		}
	}
	return paths, nil
}
