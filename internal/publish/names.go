package publish

import (
	"crypto/rand"
	"crypto/sha256"
	"fmt"
	"slices"
	"strings"

	"github.com/bmatcuk/doublestar/v4"
)

const (
	temporaryPrefix = ".stagefs-"
	savePrefix      = temporaryPrefix + "save-"
	temporarySuffix = ".tmp"
)

// Patterns are the names of checkpoints, from --atomic. Such a name never shows half a file.
type Patterns []string

// Match reports whether a file's own name is one of them.
func (p Patterns) Match(name string) bool {
	matches := func(pattern string) bool { return doublestar.MatchUnvalidated(pattern, name) }
	return slices.ContainsFunc(p, matches) && !IsTemporary(name)
}

// shorten leaves room in a name for a prefix and a suffix.
func shorten(name string) string {
	const longest, kept = 230, 160
	if len(name) <= longest {
		return name
	}
	sum := sha256.Sum256([]byte(name))
	return fmt.Sprintf("%s-%x", strings.ToValidUTF8(name[:kept], ""), sum[:16])
}

// TemporaryName is one that nobody else could want.
func TemporaryName() string { return temporaryPrefix + rand.Text() + temporarySuffix }

// SaveName names the temporary file of a save of target. It is the same on every node, so writers
// of one name find each other, and killed saves of one name leave one file between them.
func SaveName(target string) string { return savePrefix + shorten(target) + temporarySuffix }

// IsTemporary reports whether a name is that of one of stagefs's temporary files or directories.
func IsTemporary(name string) bool {
	return strings.HasPrefix(name, temporaryPrefix) && strings.HasSuffix(name, temporarySuffix)
}

// PartialName is where the bytes of a failed save of target stay.
func PartialName(target string) string { return "." + shorten(target) + ".partial" }

// PartialNameOfSave is PartialName for a temporary file. It is false if that is not a save's.
func PartialNameOfSave(temporary string) (string, bool) {
	target, isSave := strings.CutPrefix(strings.TrimSuffix(temporary, temporarySuffix), savePrefix)
	return PartialName(target), isSave
}

// PreviousName is where the file that a save of target replaced stays.
func PreviousName(target string) string { return "." + shorten(target) + ".previous" }

// IsAside reports whether a name is a [PartialName] or a [PreviousName].
func IsAside(name string) bool {
	return strings.HasPrefix(name, ".") && (strings.HasSuffix(name, ".partial") || strings.HasSuffix(name, ".previous"))
}

// ConflictName is where a job's version of target goes when someone else has written that name.
func ConflictName(target, tag string) string { return shorten(target) + ".conflict-" + tag }
