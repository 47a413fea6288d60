package config

import (
	"errors"
	"log/slog"
	"strings"
)

func parseSwitch(text string) (bool, error) {
	switch fold(text) {
	case "1", "true", "yes", "on":
		return true, nil
	case "0", "false", "no", "off":
		return false, nil
	}
	return false, errors.New("use true or false")
}

func parseLocks(text string) (local bool, err error) {
	text = fold(text)
	if text != "origin" && text != "local" {
		return false, errors.New("use origin or local")
	}
	return text == "local", nil
}

func parseLevel(text string) (slog.Level, error) {
	level, ok := map[string]slog.Level{
		"debug": slog.LevelDebug, "info": slog.LevelInfo, "warn": slog.LevelWarn, "warning": slog.LevelWarn, "error": slog.LevelError,
	}[fold(text)]
	if !ok {
		return 0, errors.New("use debug, info, warn or error")
	}
	return level, nil
}

// fold drops the case and the surrounding spaces, which never matter in a word.
func fold(text string) string { return strings.ToLower(strings.TrimSpace(text)) }
