package config

import (
	"log/slog"
	"strings"
	"time"

	"stagefs/internal/control"
)

const readOnlyTTL = time.Minute

// Settings holds every setting. Those that a command does not have keep their defaults.
type Settings struct {
	CacheDir  string        // absolute; symbolic links are not resolved
	CacheSize *control.Size // nil: half the space open to us
	MinFree   control.Size

	TTL           *time.Duration // nil: depends on whether the mount is read-only
	ReadOnly      bool
	Timeout       time.Duration // 0: none
	Atomic        []control.Path
	LocalLocks    bool
	AllowOther    bool
	NoPassthrough bool
	LogFile       string // absolute, or empty
	LogLevel      slog.Level

	Scratch     *control.Size // nil: none
	Origins     []string      // each is ORIGIN[:ro]
	NoNamespace bool
	Quiet       bool
}

// Origin is an ORIGIN[:ro] argument.
type Origin struct {
	Path     string
	ReadOnly bool
}

// ParseOrigin splits off a final ":ro" or ":rw". To name a folder whose own name ends like
// that, add a slash.
func ParseOrigin(argument string) Origin {
	if path, ok := strings.CutSuffix(argument, ":ro"); ok {
		return Origin{Path: path, ReadOnly: true}
	}
	return Origin{Path: strings.TrimSuffix(argument, ":rw")}
}

// Cache describes the cache to a keeper.
func (s Settings) Cache() control.CacheSpec {
	return control.CacheSpec{Dir: control.Path(s.CacheDir), Size: s.CacheSize, MinFree: s.MinFree}
}

// Mount describes a mount of origin on point to a keeper.
func (s Settings) Mount(origin Origin, point string) control.MountSpec {
	spec := control.MountSpec{
		Origin: control.Path(origin.Path), Point: control.Path(point),
		ReadOnly: s.ReadOnly || origin.ReadOnly, Timeout: s.Timeout, Atomic: s.Atomic,
		LocalLocks: s.LocalLocks, AllowOther: s.AllowOther, NoPassthrough: s.NoPassthrough,
		LogFile: control.Path(s.LogFile), LogLevel: s.LogLevel,
	}
	if s.TTL != nil {
		spec.TTL = *s.TTL
	} else if spec.ReadOnly {
		spec.TTL = readOnlyTTL
	}
	return spec
}

// ScratchMount describes the scratch mount on point to a keeper. Scratch must be set.
func (s Settings) ScratchMount(point string) control.MountSpec {
	return control.MountSpec{
		Point: control.Path(point), Scratch: s.Scratch, AllowOther: s.AllowOther,
		LogFile: control.Path(s.LogFile), LogLevel: s.LogLevel,
	}
}
