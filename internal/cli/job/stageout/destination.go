package stageout

import (
	"cmp"
	"crypto/rand"
	"errors"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"stagefs/internal/origin"
	"stagefs/internal/publish"
	"stagefs/internal/service/cachedir"
	"stagefs/internal/sys/errand"
	"stagefs/internal/sys/proc"
)

// Destination is a --stage-out directory, as a job has found it at its start.
type Destination struct {
	Path         string
	Empty        bool  // it has no files, our own temporary ones aside
	CannotRename bool  // as on an object store, so nothing can be published there
	Since        int64 // that time, by the destination's own clock
}

// Prepare makes a destination if need be, and checks that it takes a file. It may hang.
func Prepare(dir string) (Destination, error) {
	if err := os.MkdirAll(dir, 0o777); err != nil {
		return Destination{}, err
	}
	probe, renamed := filepath.Join(dir, publish.TemporaryName()), filepath.Join(dir, publish.TemporaryName())
	fd, err := unix.Open(probe, unix.O_WRONLY|unix.O_CREAT|unix.O_EXCL|unix.O_CLOEXEC, 0o600)
	if err != nil {
		return Destination{}, err
	}
	var stat unix.Stat_t
	err = cmp.Or(unix.Fstat(fd, &stat), unix.Close(fd))
	renameErr := unix.Rename(probe, renamed)
	if renameErr == nil {
		probe = renamed
	}
	if err := cmp.Or(err, unix.Unlink(probe)); err != nil {
		return Destination{}, err
	}
	refused, _ := publish.RefusesRename(renameErr)
	found := Destination{Path: dir, Empty: isEmpty(dir), CannotRename: refused, Since: stat.Ctim.Nano()}
	if found.Empty { // Even a file from the same tick of the clock is then someone else's.
		found.Since--
	}
	return found, nil
}

// awaitTick waits out the second in which the job began, if the destination has whole seconds, as Lustre does.
// A file from that second passes for an older one, so the job must have been able to see it.
func (d Destination) awaitTick() {
	if d.Since%int64(time.Second) == 0 {
		time.Sleep(min(time.Until(time.Unix(0, d.Since).Add(time.Second+tick)), time.Second))
	}
}

// isEmpty takes a drop box, which cannot be listed, for empty.
func isEmpty(path string) bool {
	dir, err := os.Open(path)
	if err != nil {
		return errors.Is(err, unix.EACCES)
	}
	defer dir.Close()
	for {
		names, err := dir.Readdirnames(copiers)
		if slices.ContainsFunc(names, func(name string) bool { return !publish.IsTemporary(name) }) {
			return false
		}
		if err != nil {
			return errors.Is(err, io.EOF)
		}
	}
}

// delivering is what all the rounds of one layer have in common.
type delivering struct {
	destination string
	layer       *cachedir.Outputs
	seen        string // the path by which the job knows the layer
	atomic      publish.Patterns
	tag         string // tells this job's files from those of others that have written the same names

	overlay      bool // the job sees the destination's older files too
	hidesRights  bool // and it sees them from a user namespace; see package shown
	late         bool // the job has gone, and another is delivering what it left
	ignoresModes bool // the job never saw the files that it replaces, so they keep their rights

	deliveredBefore instant // for a late delivery; see [cachedir.OutputsState]

	record       *record
	leftovers    *leftovers
	plainRenames atomic.Bool // the destination's renames take no flags
}

func newDelivering(c Config) *delivering {
	const tagLength = 6
	overlay := c.Seen == c.Destination.Path
	return &delivering{
		destination: c.Destination.Path, layer: c.Local, seen: c.Seen, atomic: c.Atomic, tag: strings.ToLower(rand.Text()[:tagLength]),
		overlay: overlay, hidesRights: overlay && (os.Geteuid() != 0 || proc.MapsOneUser()),
		record: newRecord(c.Destination.Since), leftovers: newLeftovers(c.Destination.Since),
	}
}

// connect opens the destination. It refuses another kind of file system than fsType, unless that
// is zero: the empty directory that the destination was mounted on must not get the outputs.
func (d *delivering) connect(fsType int64) (o *origin.Origin, _ int64, err error) {
	config, err := errand.Run(openLimit, nil, func() (origin.Config, error) { return origin.OpenRoot(d.destination) })
	if err != nil {
		return nil, 0, err
	}
	if fsType != 0 && config.Type != fsType {
		_ = unix.Close(config.Root)
		return nil, 0, unix.ENODEV
	}
	o = origin.New(config)
	if d.hidesRights {
		o.ReadGroupEntries()
	}
	return o, config.Type, nil
}
