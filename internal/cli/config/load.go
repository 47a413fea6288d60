package config

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/pflag"
)

// given is a setting's value as someone typed it.
type given struct {
	words []string
	where string // such as "--ttl" or "ttl in /etc/stagefs.toml"
	err   error  // what is wrong with it already
}

// layers holds, for each setting, the values that count, in rising order of precedence.
type layers map[string][]given

// add puts a value on top. It hides those below, unless it only adds to them.
func (l layers) add(name string, value given) {
	adds := name == "atomic" && addsPatterns(value.words)
	if !adds {
		l[name] = nil
	}
	l[name] = append(l[name], value)
}

// store puts a value into settings, or says what is wrong with it and where it came from.
func (s setting) store(value given, settings *Settings) error {
	err := value.err
	if err == nil {
		err = s.apply(settings, value.words)
	}
	if err != nil {
		return fmt.Errorf("bad value %s for %s: %w", quote(strings.Join(value.words, " ")), value.where, err)
	}
	if s.kind == kindText {
		settings.Warnings = append(settings.Warnings, missingUnit(s.name, value)...)
	}
	return nil
}

// flagValue collects a flag's words without parsing them. Load parses them, so that a bad value
// does not end the parsing of a hook's command line.
type flagValue struct {
	setting
	words []string
}

func (v *flagValue) String() string { return strings.Join(v.words, " ") }

func (v *flagValue) Set(text string) error {
	if !v.isList() || text == "" {
		v.words = nil
	}
	if v.kind == kindTrees {
		v.words = append(v.words, text)
	} else {
		v.words = append(v.words, v.split(text)...)
	}
	return nil
}

func (v *flagValue) Type() string {
	if v.kind == kindSwitch {
		return "bool"
	}
	return "string"
}

// AddFlags gives a command the settings of some groups.
func AddFlags(flags *pflag.FlagSet, groups Group) {
	for _, s := range table {
		if s.group&groups == 0 {
			continue
		}
		flag := flags.VarPF(&flagValue{setting: s}, s.name, "", s.usage)
		flag.DefValue = s.fallback
		if s.kind == kindSwitch {
			flag.NoOptDefVal = "true"
		}
	}
}

// Load works out the settings that AddFlags put in flags, once those are parsed. With an
// error it still returns all that was right, and defaults for the rest.
func Load(flags *pflag.FlagSet) (Settings, error) { return LoadWithin(flags, fileLimit) }

// LoadWithin is Load that waits at most limit for a config file. One that is there, and cannot be read in that time, gives errand.ErrLate.
func LoadWithin(flags *pflag.FlagSet, limit time.Duration) (Settings, error) {
	files := []string{siteFile}
	if dir, err := os.UserConfigDir(); err == nil {
		files = append(files, filepath.Join(dir, "stagefs.toml"))
	}
	return load(flags, files, limit)
}

// load takes files in rising order of precedence.
func load(flags *pflag.FlagSet, files []string, limit time.Duration) (Settings, error) {
	var problems []error
	values := layers{}
	settings := Defaults()
	for _, file := range files {
		present, err := isPresent(file, limit)
		if err != nil { // Most users have no such file, and their jobs may need nothing from that storage.
			settings.Warnings = append(settings.Warnings, fmt.Sprintf("cannot look for the config file %s: %v. Any settings in it are ignored", quote(file), err))
			settings.HomeIsAway = file != siteFile
		}
		if present {
			problems = append(problems, readFile(file, limit, values))
		}
	}
	flags.VisitAll(func(flag *pflag.Flag) {
		s, ours := flag.Value.(*flagValue)
		if !ours {
			return
		}
		// An empty variable counts as unset, except for a list, where it means "none".
		text, exported := os.LookupEnv(s.variable())
		emptyList := exported && s.isList()
		if text != "" || emptyList {
			values.add(s.name, given{words: s.split(text), where: s.variable()})
		}
		if flag.Changed {
			values.add(s.name, given{words: s.words, where: "--" + s.name})
		}
		for _, value := range values[s.name] {
			problems = append(problems, s.store(value, &settings))
		}
	})
	return settings, errors.Join(problems...)
}

// quote shows someone's text in a message, whatever it holds.
func quote(text string) string {
	const most = 200
	if len(text) > most {
		return strconv.Quote(text[:most]) + "..."
	}
	return strconv.Quote(text)
}
