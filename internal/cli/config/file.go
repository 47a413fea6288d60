package config

import (
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/pelletier/go-toml/v2"

	"stagefs/internal/origin"
	"stagefs/internal/service/mounts"
	"stagefs/internal/sys/errand"
)

const (
	siteFile = "/etc/stagefs.toml"

	maxFile = 1 << 20
	// fileLimit leaves a home directory on network storage time to be mounted.
	fileLimit = 5 * time.Second
)

// isPresent reports whether there is a config file. It fails if the storage hangs or is away.
func isPresent(path string, limit time.Duration) (bool, error) {
	if table, _ := mounts.Read(); table.Holder(path).Remote() && errand.Hangs(limit, path) {
		return false, fmt.Errorf("%w in %v", errand.ErrLate, limit)
	}
	return errand.Run(limit, nil, func() (bool, error) {
		// After su or setpriv, HOME may be someone else's, so a file that we cannot see counts as missing.
		_, err := os.Stat(path)
		if origin.Unreachable(err) || errors.Is(err, syscall.EIO) || errors.Is(err, syscall.ESTALE) {
			return false, errors.Unwrap(err)
		}
		missing := errors.Is(err, fs.ErrNotExist) || errors.Is(err, fs.ErrPermission) || errors.Is(err, syscall.ENOTDIR)
		return !missing, nil
	})
}

// readFile adds a config file's settings to values.
func readFile(path string, limit time.Duration, values layers) error {
	text, err := errand.Run(limit, nil, func() ([]byte, error) { return readText(path) })
	if err != nil {
		return fmt.Errorf("cannot read the config file %s: %w", path, err)
	}
	var document map[string]any
	if err := toml.Unmarshal(text, &document); err != nil {
		return syntaxError(path, string(text), err)
	}
	var problems []error
	seen := map[string]string{}
	for _, key := range slices.Sorted(maps.Keys(document)) {
		name := strings.ReplaceAll(key, "_", "-")
		at := slices.IndexFunc(table, func(s setting) bool { return s.name == name })
		switch {
		case at < 0:
			problems = append(problems, fmt.Errorf("unknown key %s in %s. The keys are %s", quote(key), path, keyNames()))
		case seen[name] != "":
			problems = append(problems, fmt.Errorf("%s sets both %s and %s. Remove one", path, seen[name], key))
		default:
			value := table[at].fromTOML(document[key])
			value.where = key + " in " + path
			values.add(name, value)
			seen[name] = key
		}
	}
	return errors.Join(problems...)
}

func readText(path string) ([]byte, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, errors.Unwrap(err)
	}
	defer file.Close()
	return decode(file, maxFile)
}

func syntaxError(path, text string, err error) error {
	syntax, ok := errors.AsType[*toml.DecodeError](err)
	if !ok {
		return fmt.Errorf("%s: %w", path, err)
	}
	row, _ := syntax.Position()
	lines := strings.Split(text, "\n")
	line := strings.TrimSpace(lines[max(0, min(row, len(lines))-1)])
	return fmt.Errorf(`%s, line %d: cannot read %s (%w). A line looks like: cache-size = "500G"`, path, row, quote(line), err)
}

func (s setting) fromTOML(value any) given {
	switch value := value.(type) {
	case string:
		if s.kind == kindTrees {
			return expandTrees(s.split(value))
		}
		isPath := s.kind == kindPath || s.kind == kindPathOrNone && !isNone(value)
		if !isPath {
			return given{words: s.split(value)}
		}
		path, err := expand(value)
		if err != nil {
			path = value
		}
		return given{words: []string{path}, err: err}
	case bool, int64, float64:
		if s.kind == kindText || s.kind == kindSwitch {
			return given{words: []string{fmt.Sprint(value)}}
		}
	case []any:
		var words []string
		for _, item := range value {
			if word, ok := item.(string); ok {
				words = append(words, word)
			}
		}
		if s.kind == kindTrees && len(words) == len(value) {
			return expandTrees(words)
		}
		if s.kind == kindList && len(words) == len(value) {
			return given{words: words}
		}
	}
	return given{words: []string{fmt.Sprint(value)}, err: errors.New("write one value, in quotes")}
}

func keyNames() string {
	names := make([]string, len(table))
	for i, s := range table {
		names[i] = s.name
	}
	return strings.Join(names, ", ")
}
