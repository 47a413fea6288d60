package usage

import (
	"path"
	"slices"
	"strings"
	"sync"
	"time"

	"stagefs/internal/service/control"
)

// maxUncompiled is how many directories without bytecode are named.
const maxUncompiled = 8

// Tally is told of each request when it has been answered. Paths are from the mount's root.
type Tally struct {
	mu         sync.Mutex
	serial     serial
	files      files
	dirs       dirs
	bytes      int64
	uncompiled []control.Path
}

// Request is a program's request.
type Request struct {
	Thread uint32
	Start  time.Time
	Took   time.Duration
	Dir    string // the directory that it is about, or that holds its file
	// Trusted says that the mount keeps metadata there. If not, it has asked the origin's client, as
	// the program itself would have.
	Trusted bool
	// Live says that what the request found has changed since the job began.
	Live bool
}

// New starts at zero.
func New(spec control.TallySpec) *Tally {
	return &Tally{files: files{dropsPages: spec.DropsPages}, dirs: dirs{}}
}

func (t *Tally) do(work func()) {
	t.mu.Lock()
	defer t.mu.Unlock()
	work()
}

// charge books a request that would have cost that much on the bare origin.
func (t *Tally) charge(r Request, bare control.Work) {
	bare.Requests, bare.Took = 1, r.Took
	t.bytes += bare.Bytes
	t.serial.add(r.Thread, r.Start, bare)
}

// passOn books a request that has taken as long as it would have without the mount.
func (t *Tally) passOn(r Request) { t.serial.add(r.Thread, r.Start, control.Work{Requests: 1}) }

// use books a request with its directory.
func (t *Tally) use(r Request) *dir {
	d := t.dirs.at(r.Dir)
	d.Live = d.Live || r.Live
	if !r.Trusted {
		d.Uses.Add(control.Activity{Count: 1, Took: r.Took})
	}
	return d
}

// LookedUp is for a request for a name or its attributes.
func (t *Tally) LookedUp(r Request, found bool) {
	t.do(func() {
		switch d := t.use(r); {
		case !r.Trusted:
			t.passOn(r)
		case found && d.listed:
			t.charge(r, control.Work{})
		default:
			t.charge(r, control.Work{Trips: 1})
		}
	})
}

// Listed is for the open of a directory, which a listing follows.
func (t *Tally) Listed(r Request) {
	t.do(func() {
		t.use(r).listed = true
		t.charge(r, control.Work{Trips: 2})
	})
}

// Asked is for any other request that reads metadata, and would have taken that many calls to the server.
func (t *Tally) Asked(r Request, trips int64) {
	t.do(func() { t.charge(r, control.Work{Trips: trips}) })
}

// Opened is for a reader's open.
func (t *Tally) Opened(r Request, file File, passthrough bool) {
	t.do(func() {
		if d := t.use(r); !r.Live {
			d.Opens++
		}
		bare := t.files.opened(file, passthrough)
		// Such a client also looks a name up again after a second or so, which the mount's own dentry hides.
		if r.Trusted && t.files.dropsPages {
			bare.Trips++
		}
		t.charge(r, bare)
	})
}

// Read is for a read of a file.
func (t *Tally) Read(r Request, file File, offset, size int64) {
	t.do(func() { t.charge(r, t.files.read(file, offset, size)) })
}

// Changed is for a request to alter the origin, whether or not it has succeeded.
func (t *Tally) Changed(r Request) {
	t.do(func() {
		d := t.dirs.at(r.Dir)
		d.Live = true
		d.Changes.Add(control.Activity{Count: 1, Took: r.Took})
		t.passOn(r)
	})
}

// MayChange is for a directory that has to stay writable, although nothing may be written there.
func (t *Tally) MayChange(dir string) { t.do(func() { t.dirs.at(dir).Live = true }) }

// Made is for a directory that the job has made.
func (t *Tally) Made(dir string) {
	t.do(func() {
		d := t.dirs.at(dir)
		d.Live, d.Made = true, true
	})
}

// MustStay is for directories that have to stay in this mount. A hard link or a rename does not
// work from one mount to another, and a file that is changed in place may have other writers.
func (t *Tally) MustStay(dirs ...string) {
	t.do(func() {
		for _, name := range dirs {
			d := t.dirs.at(name)
			d.Live, d.Unstageable = true, true
		}
	})
}

// Moved is for the old and the new path of a directory that has been renamed.
func (t *Tally) Moved(from, to string) {
	t.MustStay(from, to)
	t.do(func() { t.dirs.at(from).moved, t.dirs.at(to).moved = true, true })
}

// MissedBytecode is for a directory of Python's sources. An environment's packages count as one.
func (t *Tally) MissedBytecode(dir string) {
	const packages = "/site-packages"
	if before, _, found := strings.Cut(dir+"/", packages+"/"); found {
		dir = before + packages
	}
	holds := func(known control.Path) bool {
		return known == "." || strings.HasPrefix(dir+"/", string(known)+"/")
	}
	t.do(func() {
		if len(t.uncompiled) < maxUncompiled && !slices.ContainsFunc(t.uncompiled, holds) {
			t.uncompiled = append(t.uncompiled, control.Path(path.Clean(dir)))
		}
	})
}

// Report is for the mount's end, and is called once.
func (t *Tally) Report() (usage control.Usage) {
	t.do(func() {
		t.serial.endPeriod()
		usage = control.Usage{Serial: t.serial.total, Bytes: t.bytes, Dirs: t.dirs.report(), Uncompiled: t.uncompiled}
	})
	return usage
}
