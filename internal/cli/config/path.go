package config

import (
	"errors"
	"fmt"
	"os"
	"os/user"
	"path/filepath"
	"strconv"
	"strings"

	"stagefs/internal/service/mounts"
)

// ParsePath makes a typed path absolute.
func ParsePath(text string) (string, error) {
	if strings.ContainsRune(text, 0) {
		return "", errors.New("a path cannot hold a NUL byte")
	}
	// Shells leave the tilde in --cache-dir=~/x alone.
	if text == "~" || strings.HasPrefix(text, "~/") {
		home, err := os.UserHomeDir()
		if err != nil {
			return "", err
		}
		text = home + text[1:]
	}
	return mounts.Abs(text)
}

func isNone(text string) bool { return fold(text) == "none" }

// parsePathOrNone gives an empty path for the word none.
func parsePathOrNone(text string) (string, error) {
	if isNone(text) {
		return "", nil
	}
	return ParsePath(text)
}

// defaultTraceDir is in the home directory, which every node sees. It is empty without one.
func defaultTraceDir() string {
	caches, err := os.UserCacheDir()
	if err != nil || !filepath.IsAbs(caches) {
		return ""
	}
	return filepath.Join(caches, "stagefs", "traces")
}

// expand fills in the variables of a path from a config file, so that one line in
// /etc/stagefs.toml can give each user a cache.
func expand(path string) (string, error) {
	var err error
	path = os.Expand(path, func(name string) string {
		value := pathVariable(name)
		if value == "" {
			err = fmt.Errorf("$%s is not set", name)
		}
		return value
	})
	if err == nil && !filepath.IsAbs(path) && !strings.HasPrefix(path, "~/") {
		err = errors.New("a path in a config file starts with / or ~/")
	}
	return path, err
}

// pathVariable knows UID and USER even in a scheduler's hook, which has neither.
func pathVariable(name string) string {
	switch value := os.Getenv(name); {
	case name == "$":
		return "$"
	case name == "UID":
		return strconv.Itoa(os.Geteuid())
	case name == "USER" && value == "":
		if me, err := user.LookupId(strconv.Itoa(os.Geteuid())); err == nil {
			return me.Username
		}
		return ""
	default:
		return value
	}
}
