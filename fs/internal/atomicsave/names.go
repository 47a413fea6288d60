package atomicsave

import (
	"crypto/sha256"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/bmatcuk/doublestar/v4"

	"stagefs/internal/origin"
)

const (
	// Heartbeat is how often a live save touches its temporary file, for other nodes to see.
	Heartbeat = 30 * time.Second
	// liveFor is how long after its last change a temporary file is taken to have a writer.
	liveFor = 3 * Heartbeat
	// abandonedAfter is when it has none for certain, whatever the clocks say and however long a job was suspended.
	abandonedAfter = 24 * time.Hour

	tempPrefix = ".stagefs-" // stage-out's temporary files have it too
	savePrefix = tempPrefix + "save-"
	tempSuffix = ".tmp"
)

// Patterns are the names of the files that are saved atomically.
type Patterns []string

// Match reports whether a file's own name is one of them.
func (p Patterns) Match(name string) bool {
	matches := func(pattern string) bool { return doublestar.MatchUnvalidated(pattern, name) }
	return slices.ContainsFunc(p, matches) && !IsTemp(name)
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

// TempName names the temporary file of a save of target. It is the same on every node, so writers
// of one name find each other, and killed saves of one name leave one file between them.
func TempName(target string) string { return savePrefix + shorten(target) + tempSuffix }

// IsTemp reports whether a name is one of stagefs's temporary files.
func IsTemp(name string) bool {
	return strings.HasPrefix(name, tempPrefix) && strings.HasSuffix(name, tempSuffix)
}

// PartialName is where the bytes of a failed save of target stay.
func PartialName(target string) string { return "." + shorten(target) + ".partial" }

// PartialNameOfTemp is PartialName for a temporary file. It is false if that is not a save's.
func PartialNameOfTemp(temp string) (string, bool) {
	target, isSave := strings.CutPrefix(strings.TrimSuffix(temp, tempSuffix), savePrefix)
	return PartialName(target), isSave
}

func idleFor(temp origin.Attr) time.Duration { return time.Since(time.Unix(0, temp.Ctime)) }

// IsLive reports whether a temporary file seems to have a writer on some node.
func IsLive(temp origin.Attr) bool { return temp.IsRegular() && idleFor(temp) < liveFor }

// IsAbandoned reports whether a temporary file was left by a node that crashed.
func IsAbandoned(temp origin.Attr) bool { return temp.IsRegular() && idleFor(temp) > abandonedAfter }

// BackupName is where the file that a save of target replaced stays.
func BackupName(target string) string { return "." + shorten(target) + ".previous" }

// NumberedBackupName is a further backup, as earlier releases have left them on origins. They count from 2.
func NumberedBackupName(target string, number int) string {
	return BackupName(target) + "." + strconv.Itoa(number)
}

var backupPattern = regexp.MustCompile(`(?s)^\.(.+)\.previous(\.[0-9]+)?$`)

// TargetOfBackup undoes BackupName and NumberedBackupName, for a name that was not shortened.
func TargetOfBackup(name string) (target string, isBackup bool) {
	if !strings.HasPrefix(name, ".") {
		return "", false
	}
	parts := backupPattern.FindStringSubmatch(name)
	if parts == nil {
		return "", false
	}
	return parts[1], true
}
