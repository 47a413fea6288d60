package save

import (
	"regexp"
	"strconv"
	"strings"
	"time"

	"stagefs/internal/origin"
	"stagefs/internal/publish"
)

func idleFor(temp origin.Attr) time.Duration { return time.Since(time.Unix(0, temp.Ctime)) }

// isLive reports whether a temporary file seems to have a writer on some node.
func isLive(temp origin.Attr) bool { return temp.IsRegular() && idleFor(temp) < liveFor }

// wasJustEmptied reports whether a file may have a writer on some node that has yet to write.
func wasJustEmptied(file origin.Attr) bool {
	return file.Size == 0 && time.Since(time.Unix(0, file.Mtime)) < liveFor
}

// isAbandoned reports whether a temporary file was left by a node that crashed.
func isAbandoned(temp origin.Attr) bool { return temp.IsRegular() && idleFor(temp) > abandonedAfter }

// numberedBackupName is a further backup, as earlier releases have left them on origins. They count from 2.
func numberedBackupName(target string, number int) string {
	return publish.PreviousName(target) + "." + strconv.Itoa(number)
}

var backupPattern = regexp.MustCompile(`(?s)^\.(.+)\.previous(\.[0-9]+)?$`)

// targetOfBackup undoes publish.PreviousName and numberedBackupName, for a name that was not shortened.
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
