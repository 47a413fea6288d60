// Package cacheformat reads and writes the file that says which format a cache directory has.
package cacheformat

import (
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

const (
	// Current is the format that this release writes.
	Current = 2
	// FileName is the file's name in the cache directory.
	FileName = "format"
	// label comes before the number, so that damage to the file cannot pass for a later format.
	label = "stagefs cache format "
)

// Read returns a directory's format, or 0 if the file is missing or damaged.
func Read(dir string) int {
	file, err := os.OpenFile(filepath.Join(dir, FileName), os.O_RDONLY|unix.O_NOFOLLOW|unix.O_NONBLOCK, 0)
	if err != nil {
		return 0
	}
	defer file.Close()
	text, _ := io.ReadAll(io.LimitReader(file, 64))
	digits, labelled := strings.CutPrefix(strings.TrimSpace(string(text)), label)
	number, err := strconv.ParseUint(digits, 10, 16)
	if err != nil || !labelled {
		return 0
	}
	return int(number)
}

// Raise brings the label up to the current format. Only the daemon that has locked dir may call it.
func Raise(dir string) error {
	if Read(dir) >= Current {
		return nil
	}
	return Mark(dir)
}

// Mark labels a directory as a cache of the current format.
func Mark(dir string) error {
	path := filepath.Join(dir, FileName)
	info, err := os.Lstat(path)
	if err == nil && (!info.Mode().IsRegular() || info.Mode().Perm() != 0o600) {
		_ = os.Remove(path)
	}
	// Without O_TRUNC, neither a crash nor a mount that starts meanwhile ever finds the file empty.
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|unix.O_NOFOLLOW, 0o600)
	if err != nil {
		return err
	}
	n, err := fmt.Fprintf(file, "%s%d\n", label, Current)
	if err == nil {
		err = file.Truncate(int64(n))
	}
	return errors.Join(err, file.Close())
}
