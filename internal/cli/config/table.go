package config

import (
	"fmt"
	"log/slog"
	"os"
	"strings"
	"time"

	"stagefs/internal/service/control"
)

// Group is a set of settings that commands take together.
type Group uint

// The groups, which combine with |.
const (
	CacheDir Group = 1 << iota // --cache-dir
	Limits                     // --cache-size and --min-free
	Mounting                   // how a mount behaves, and its log
	Scratch                    // --scratch
	Running                    // --trace-dir and those of --share
	StageIn                    // --stage-in
	Form                       // --no-namespace and --quiet
	Origins                    // --origins

	// ForMount is what every command that mounts has.
	ForMount = CacheDir | Limits | Mounting
)

type kind int

const (
	kindText       kind = iota
	kindSwitch          // a flag without a value
	kindPath            // a file's value may use ~ and $VARIABLES
	kindPathOrNone      // a kindPath that may also be the word none
	kindList            // may be repeated, and may be empty
	kindTrees           // a kindList of paths, so a flag's value is never split
)

type setting struct {
	name     string
	group    Group
	kind     kind
	fallback string // the default, where it can be typed
	usage    string // the word in backquotes is the value's name in help
	apply    func(s *Settings, words []string) error
}

var table = []setting{
	{"cache-dir", CacheDir, kindPath, "", "keep the cache in `DIR` on a local disk (default /var/tmp/stagefs-UID)",
		one(ParsePath, func(s *Settings, v string) { s.CacheDir = v })},
	{"cache-size", Limits, kindText, "", "let the cache take at most `SIZE`, such as 500G or 80% (default half the free space)",
		one(parseCacheSize, func(s *Settings, v control.Size) { s.CacheSize = &v })},
	{"min-free", Limits, kindText, "5%", "leave `SIZE` of the cache disk to others",
		one(parseSize, func(s *Settings, v control.Size) { s.MinFree = v })},
	{"ttl", Mounting, kindText, "", "trust metadata for `DURATION`, such as 30s or forever (default 0s; 1m if read-only)",
		one(parseDuration, func(s *Settings, v time.Duration) { s.TTL = &v })},
	{"read-only", Mounting, kindSwitch, "", "refuse writes",
		one(parseSwitch, func(s *Settings, v bool) { s.ReadOnly = v })},
	{"timeout", Mounting, kindText, "", "give EIO after `DURATION` without the origin (default none)",
		one(parseTimeout, func(s *Settings, v time.Duration) { s.Timeout = v })},
	{"atomic", Mounting, kindList, defaultAtomic,
		"save files whose names match `PATTERNS` all-or-nothing; +PATTERN adds to the default; '' for none",
		applyAtomic},
	{"locks", Mounting, kindText, "origin", "take file locks at `PLACE`: origin, or local if the origin has none",
		one(parseLocks, func(s *Settings, v bool) { s.LocalLocks = v })},
	{"allow-other", Mounting, kindSwitch, "", "let root in, as setuid Singularity needs; in root's own mount, every user",
		one(parseSwitch, func(s *Settings, v bool) { s.AllowOther = v })},
	{"no-passthrough", Mounting, kindSwitch, "", "never let the kernel read cache files directly, as it does for root's :static mounts",
		one(parseSwitch, func(s *Settings, v bool) { s.NoPassthrough = v })},
	{"log-file", Mounting, kindPath, "", "log to `FILE` (default stagefs.log in the cache directory)",
		one(ParsePath, func(s *Settings, v string) { s.LogFile = v })},
	{"log-level", Mounting, kindText, "info", "log from `LEVEL` up: debug, info, warn or error",
		one(parseLevel, func(s *Settings, v slog.Level) { s.LogLevel = v })},
	{"scratch", Scratch, kindText, "", "reserve `SIZE` of local disk as TMPDIR; SIZE:soft is faster, and is not enforced; auto is soft, and needs no size (default none)",
		applyScratch},
	{"origins", Origins, kindList, "", "cache these `ORIGINS` when the command line names none",
		func(s *Settings, words []string) error {
			s.Origins = withoutEmpty(words)
			return nil
		}},
	{"stage-in", StageIn, kindTrees, "", "copy `DIR`, or unpack ARCHIVE=DIR, to the local disk, and show it read-only at DIR; may be repeated",
		func(s *Settings, words []string) error {
			s.StageIn = withoutEmpty(words)
			return nil
		}},
	{"no-namespace", Form, kindSwitch, "", "mount under $STAGEFS_ROOT instead of in place",
		one(parseSwitch, func(s *Settings, v bool) { s.NoNamespace = v })},
	{"trace-dir", Running, kindPathOrNone, "", "remember what a command reads at its start in `DIR`, or none (default ~/.cache/stagefs/traces)",
		one(parsePathOrNone, func(s *Settings, v string) { s.TraceDir = v })},
	{"share", Running, kindSwitch, "", "make the job's nodes one cache for its read-only origins",
		one(parseSwitch, func(s *Settings, v bool) { s.Share.On = v })},
	{"share-dir", Running, kindPath, "", "let the nodes meet in `DIR`, which all of them see (default ~/.cache/stagefs/share)",
		one(ParsePath, func(s *Settings, v string) { s.Share.Dir = v })},
	{"share-interface", Running, kindText, "", "share over the network interface `NAME` (default the one that the job was launched over)",
		one(parseInterface, func(s *Settings, v string) { s.Share.Interface = v })},
	{"quiet", Form, kindSwitch, "", "print no summary",
		one(parseSwitch, func(s *Settings, v bool) { s.Quiet = v })},
}

// one makes the apply function of a setting with a single value.
func one[T any](parse func(string) (T, error), store func(*Settings, T)) func(*Settings, []string) error {
	return func(s *Settings, words []string) error {
		value, err := parse(words[0])
		if err == nil {
			store(s, value)
		}
		return err
	}
}

func (s setting) variable() string {
	return "STAGEFS_" + strings.ToUpper(strings.ReplaceAll(s.name, "-", "_"))
}

// Defaults is the settings of someone who has set nothing.
func Defaults() Settings {
	settings := Settings{CacheDir: fmt.Sprint("/var/tmp/stagefs-", os.Geteuid()), TraceDir: defaultTraceDir()}
	settings.Share.Dir = defaultShareDir()
	for _, s := range table {
		if s.fallback != "" {
			_ = s.apply(&settings, s.split(s.fallback))
		}
	}
	return settings
}

func (s setting) split(text string) []string {
	switch s.kind {
	case kindList:
		return splitPatterns(strings.TrimSpace(text))
	case kindTrees:
		return splitTrees(text)
	default:
		return []string{text}
	}
}

func (s setting) isList() bool { return s.kind == kindList || s.kind == kindTrees }
