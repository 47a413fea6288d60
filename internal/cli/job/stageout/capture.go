package stageout

import (
	"cmp"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"
)

func (r *round) closeSources() {
	for _, c := range r.changes {
		c.close()
	}
}

// capture is the second look at each file. If none has changed, the snapshot is one state of the job,
// although a scan takes time. It keeps as many of them open as it may, and first those that take longest.
func (r *round) capture() bool {
	all := r.where(func(c *change) bool { return !c.version.isDir() })
	slices.SortFunc(all, func(a, b *change) int {
		return cmp.Or(compareFlags(b.restless, a.restless), cmp.Compare(b.version.size, a.version.size))
	})
	held := all[:min(len(all), descriptorBudget())]
	for i, c := range all {
		if c.version.isLink() {
			c.err = r.readLink(c)
		} else {
			c.err = c.open()
		}
		c.captured = i < len(held)
		r.letGo(c)
	}
	for _, c := range held {
		if c.restless && c.err == nil && c.version.isRegular() && !c.growing {
			c.err = c.freeze(r.layer.Files)
			r.remote.meter.beat()
		}
	}
	jobGoesOn := r.fate.ended == 0 && !r.ofLogs
	return !jobGoesOn || !slices.ContainsFunc(all, func(c *change) bool { return errors.Is(c.err, errChanged) })
}

func descriptorBudget() int {
	const most = 4096
	var limit unix.Rlimit
	_ = unix.Getrlimit(unix.RLIMIT_NOFILE, &limit)
	return int(min(limit.Cur/4, most))
}

func (r *round) readLink(c *change) error {
	link, err := os.Readlink(c.source.path)
	if found, _ := versionAt(unix.AT_FDCWD, c.source.path); err != nil || found != c.version {
		return errChanged
	}
	c.link = r.relocate(c.path, link)
	return nil
}

// relocate makes a link lead from the destination to where it led from a local directory with another path.
func (d *delivering) relocate(path, link string) string {
	if d.seen == d.destination {
		return link
	}
	absolute := link
	if !filepath.IsAbs(link) {
		if filepath.IsLocal(filepath.Join(filepath.Dir(path), link)) {
			return link
		}
		absolute = filepath.Join(d.seen, filepath.Dir(path), link)
	}
	for _, local := range []string{d.seen, d.layer.Files} {
		if rest, inside := strings.CutPrefix(absolute+"/", local+"/"); inside {
			return filepath.Join(d.destination, rest)
		}
	}
	// Release ac7d043 did not record the path by which its job knew the directory.
	if _, rest, inside := strings.Cut(absolute+"/", "/"+filepath.Base(d.layer.Files)+"/"); inside {
		return filepath.Join(d.destination, rest)
	}
	return absolute
}

// letGo closes a file beyond those that capture could keep open.
func (r *round) letGo(c *change) {
	if !c.captured {
		c.close()
	}
}
