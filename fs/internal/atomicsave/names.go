package atomicsave

import (
	"fmt"
	"hash/crc32"
	"path"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/bmatcuk/doublestar/v4"
)

const (
	// Heartbeat is how often a live save touches its temporary file, for other nodes to see.
	Heartbeat = 30 * time.Second
	// AbandonedAfter is the age at which a temporary file has no writer on any node.
	AbandonedAfter = 24 * time.Hour

	tempPrefix       = ".stagefs-"
	tempSuffix       = ".tmp"
	overlappedSuffix = ".overlapped" + tempSuffix
)

// Patterns are the names of the files that are saved atomically.
type Patterns []string

// Match reports whether a file's own name is one of them.
func (p Patterns) Match(name string) bool {
	matches := func(pattern string) bool { return doublestar.MatchUnvalidated(pattern, name) }
	return slices.ContainsFunc(p, matches) && !IsTemp(name)
}

// TempName names the temporary file of a save of target. A repeated request comes to the same name.
func TempName(mountID string, request uint64, target string) string {
	return fmt.Sprintf("%s%s-%x%s%s", tempPrefix, mountID, request, tagOf(target), tempSuffix)
}

func tagOf(target string) string { return fmt.Sprintf("-%08x", crc32.ChecksumIEEE([]byte(target))) }

// IsTemp reports whether a name is a save's temporary file.
func IsTemp(name string) bool {
	return strings.HasPrefix(name, tempPrefix) && strings.HasSuffix(name, tempSuffix)
}

// IsTempOf reports whether a temporary file is that mount's.
func IsTempOf(mountID, name string) bool { return strings.HasPrefix(name, tempPrefix+mountID) }

// IsTempFor reports whether a name is the temporary file of a save of target, by any mount.
func IsTempFor(target, name string) bool {
	return IsTemp(name) && strings.HasSuffix(Overlapped(name), tagOf(target)+overlappedSuffix)
}

// Overlapped is what a failing save renames its rivals' temporary files to. That tells them of the
// overlap, which they could not see otherwise once the failing save's own file is gone.
func Overlapped(temp string) string {
	if strings.HasSuffix(temp, overlappedSuffix) {
		return temp
	}
	return strings.TrimSuffix(temp, tempSuffix) + overlappedSuffix
}

// MaxBackups is how many earlier versions of one file can lie beside it.
const MaxBackups = 100

// BackupPath is where the file at target stays after a save. The first choice has the number 1.
func BackupPath(target string, number int) string {
	dir, name := path.Split(target)
	backup := dir + "." + name + ".previous"
	if number > 1 {
		backup += "." + strconv.Itoa(number)
	}
	return backup
}

// MayBeBackup reports whether a file's own name is one that BackupPath could have given.
func MayBeBackup(name string) bool {
	return strings.HasPrefix(name, ".") && strings.Contains(name, ".previous")
}
