package stageout

import (
	"errors"
	"path/filepath"
)

// A later job has no record of what the killed one delivered, and other jobs may have run in the destination
// since. It therefore goes by which file is newer, and removes nothing.

// spareNewerDirectories keeps a killed job's files out of a directory in which a later job has
// rewritten some of them, since that may be one checkpoint.
func (r *round) spareNewerDirectories() {
	newer := map[string]bool{}
	for path, c := range r.changes {
		if dir := filepath.Dir(path); errors.Is(c.err, errSuperseded) && dir != "." && !c.isLog {
			newer[dir] = true
		}
	}
	for path, c := range r.changes {
		if !c.done && hasAncestorIn(path, newer) {
			c.err = errSuperseded
		}
	}
}

// findLateWayOverDirectory swaps a directory that is a newer version of the one there, so that the two are never mixed.
func (r *round) findLateWayOverDirectory(c *change) error {
	if !c.version.isDir() {
		return errSuperseded
	}
	renamed := r.shot.wasRenamed(c.path)
	if c.path == "." || r.ignoresModes || !renamed && c.version.birth < r.deliveredBefore {
		return r.mergeDirectory(c)
	}
	old, err := r.remote.survey(c.target)
	if err != nil {
		return err
	}
	var replaces, hasNewer, losesOlder, losesRecent bool
	for path, there := range old {
		local, isKept := r.shot.entries[path]
		switch {
		case there.IsDir():
		case instant(there.Mtime) > max(local.ctime, c.version.ctime):
			hasNewer = true
		case isKept:
			replaces = replaces || there.Size != local.size || instant(there.Mtime) != local.mtime && !hasLogName(path)
		case there.Ctime > r.record.since: // The killed job has delivered it, or another has written it.
			losesRecent = true
		default:
			losesOlder = true
		}
	}
	hidesThem := !r.overlay || isOpaque(c.source.path)
	if !replaces || hasNewer || (losesOlder || losesRecent) && !hidesThem || losesRecent && !renamed {
		return r.mergeDirectory(c)
	}
	c.way = swap
	c.oldSize = old.size()
	if losesRecent {
		c.doubt = keepPrevious
	}
	return nil
}
