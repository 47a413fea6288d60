package counts

import (
	"fmt"
	"hash/fnv"
	"slices"
	"strconv"
	"strings"

	"stagefs/fs/internal/inode"
)

// recentErrors are the last few errors of one kind, each with its file and cause.
type recentErrors []string

func (list *recentErrors) add(path, cause string) {
	const kept = 5
	line := quoteEnd(path) + ": " + cause
	if !slices.Contains(*list, line) {
		*list = append((*list)[max(0, len(*list)+1-kept):], line)
	}
}

func quoteEnd(path string) string {
	const longest = 1024
	return strconv.Quote(path[max(0, len(path)-longest):])
}

// partialPhrase comes before the path of a failed save's partial file.
const partialPhrase = ". What it wrote is in "

// ReportFailedSave tells the log and the summary of a save that failed. partial is where its bytes stay, if they do.
func (c *Counts) ReportFailedSave(path, cause string, keepsOld bool, partial string) {
	message := "save failed"
	if keepsOld {
		message = "save failed, and the old file was kept"
	}
	if partial == "" {
		c.log.Error(message, "file", path, "cause", cause)
	} else {
		c.log.Error(message, "file", path, "cause", cause, "partial", partial)
		cause += partialPhrase + quoteEnd(partial)
	}
	c.savesDiscarded.Add(1)
	c.lock.Do(func() {
		c.saveErrors.add(path, cause)
		c.Snapshot()
	})
}

// PartialRemovedLocked keeps the summary from naming a partial file that is gone.
func (c *Counts) PartialRemovedLocked(path string) {
	for i, line := range c.saveErrors {
		c.saveErrors[i] = strings.TrimSuffix(line, partialPhrase+quoteEnd(path))
	}
}

// maxLosses keeps the counts within one record of the journal. Past it a loss can no longer be cleared.
const maxLosses = 1000

// lossKey stands for a name in losses. It outlasts the rename of a directory.
func lossKey(at inode.Dentry) uint64 {
	hash := fnv.New64a()
	fmt.Fprint(hash, at.Key())
	return hash.Sum64()
}

// NoteLossLocked books that a file has lost data, and that no call but close has said so.
func (c *Counts) NoteLossLocked(at inode.Dentry) {
	key := lossKey(at)
	if len(c.losses) >= maxLosses {
		key = 0
	}
	if !slices.Contains(c.losses, key) {
		c.losses = append(c.losses, key)
		c.Snapshot()
	}
}

// ClearLossLocked is for a file whose program has heard of an error, or that has been written anew.
func (c *Counts) ClearLossLocked(at inode.Dentry) (hadLoss bool) {
	if len(c.losses) == 0 {
		return false
	}
	i := slices.Index(c.losses, lossKey(at))
	if i >= 0 {
		c.losses = slices.Delete(c.losses, i, i+1)
		c.Snapshot()
	}
	return i >= 0
}

// MoveLossLocked follows a rename, which gives the new name the fate of the old one's file.
func (c *Counts) MoveLossLocked(from, to inode.Dentry) {
	hadLoss := c.ClearLossLocked(from)
	c.ClearLossLocked(to)
	if hadLoss {
		c.NoteLossLocked(to)
	}
}

// ReportLostWrite tells the log and the summary of an error that came after the write had
// returned. Many programs ignore what close says, and a mapping has no call to fail.
func (c *Counts) ReportLostWrite(path, cause string) {
	c.log.Error("written data was lost", "file", path, "cause", cause)
	c.lostWrites.Add(1)
	c.lock.Do(func() {
		c.writeErrors.add(path, cause)
		c.Snapshot()
	})
}
