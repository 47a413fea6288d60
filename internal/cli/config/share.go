package config

import (
	"errors"
	"path/filepath"
)

// Share is the settings for sharing between a job's nodes.
type Share struct {
	On        bool
	Dir       string // absolute; empty if there is no home directory
	Interface string // empty: any
}

// defaultShareDir is beside the traces.
func defaultShareDir() string {
	traces := defaultTraceDir()
	if traces == "" {
		return ""
	}
	return filepath.Join(filepath.Dir(traces), "share")
}

func parseInterface(text string) (string, error) {
	const longest = 15 // IFNAMSIZ, less the NUL
	if text == "" || len(text) > longest {
		return "", errors.New("name a network interface, such as ib0")
	}
	return text, nil
}
