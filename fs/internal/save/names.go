package save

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
	tempPrefix = ".stagefs-" // stage-out's temporary files have it too
	savePrefix = tempPrefix + "save-"
	tempSuffix = ".tmp"
)

// patterns are the names of the files that are saved atomically.
type patterns []string

// match reports whether a file's own name is one of them.
func (p patterns) match(name string) bool {
	matches := func(pattern string) bool { return doublestar.MatchUnvalidated(pattern, name) }
	return slices.ContainsFunc(p, matches) && !isTemp(name)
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

// tempNameOf names the temporary file of a save of target. It is the same on every node, so writers
// of one name find each other, and killed saves of one name leave one file between them.
func tempNameOf(target string) string { return savePrefix + shorten(target) + tempSuffix }

// isTemp reports whether a name is one of stagefs's temporary files.
func isTemp(name string) bool {
	return strings.HasPrefix(name, tempPrefix) && strings.HasSuffix(name, tempSuffix)
}

// partialName is where the bytes of a failed save of target stay.
func partialName(target string) string { return "." + shorten(target) + ".partial" }

// partialNameOfTemp is partialName for a temporary file. It is false if that is not a save's.
func partialNameOfTemp(temp string) (string, bool) {
	target, isSave := strings.CutPrefix(strings.TrimSuffix(temp, tempSuffix), savePrefix)
	return partialName(target), isSave
}

func idleFor(temp origin.Attr) time.Duration { return time.Since(time.Unix(0, temp.Ctime)) }

// isLive reports whether a temporary file seems to have a writer on some node.
func isLive(temp origin.Attr) bool { return temp.IsRegular() && idleFor(temp) < liveFor }

// isAbandoned reports whether a temporary file was left by a node that crashed.
func isAbandoned(temp origin.Attr) bool { return temp.IsRegular() && idleFor(temp) > abandonedAfter }

// backupName is where the file that a save of target replaced stays.
func backupName(target string) string { return "." + shorten(target) + ".previous" }

// numberedBackupName is a further backup, as earlier releases have left them on origins. They count from 2.
func numberedBackupName(target string, number int) string {
	return backupName(target) + "." + strconv.Itoa(number)
}

var backupPattern = regexp.MustCompile(`(?s)^\.(.+)\.previous(\.[0-9]+)?$`)

// targetOfBackup undoes backupName and numberedBackupName, for a name that was not shortened.
func targetOfBackup(name string) (target string, isBackup bool) {
	if !strings.HasPrefix(name, ".") {
		return "", false
	}
	parts := backupPattern.FindStringSubmatch(name)
	if parts == nil {
		return "", false
	}
	return parts[1], true
}
