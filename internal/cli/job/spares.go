package job

import (
	"fmt"
	"os"

	"golang.org/x/sys/unix"

	"stagefs/internal/cli/job/layout"
	"stagefs/internal/cli/job/supervisor"
	"stagefs/internal/service/cachedir"
	"stagefs/internal/service/mounts"
	"stagefs/internal/sys/errand"
	"stagefs/internal/sys/proc"
)

// A mount that is made inside a user namespace refuses to change a file whose owner is not mapped
// there, so it has to show every file as the user's own. One that fusermount3 makes outside has no such
// rule. A namespace can bind only the mounts that it was made with, so these come first, as spares:
//
//  1. A supervisor of their own mounts them under the root directory, and clears up if run is killed.
//  2. The job's namespace is made, and its supervisor binds each to a second mount point there.
//  3. The outer mounts are removed. Nothing has served them, so they never led to an origin.
//  4. As each writable origin is served, a spare is moved to its path.

// spare is a mount that no origin has taken yet.
type spare struct {
	point      string
	connection mounts.Connection
}

// sparesNeeded counts the writable origins that get a mount of their own in a user namespace.
func (p *plan) sparesNeeded() (count int) {
	for _, origin := range layout.Stack(p.wanted) {
		if _, _, borrows := p.findLoan(origin); !borrows && !origin.ReadOnly {
			count++
		}
	}
	return count
}

// startSupervisor gives the stage its supervisor, and the spares that fusermount3 can make for it.
func (p *plan) startSupervisor(s *stage, inherited supervisor.Descriptors) (err error) {
	p.mountSpares(s)
	s.supervisor, err = supervisor.Start(s.isolation, s.given, inherited, func() { p.startTreesEarly(s) })
	if err == nil && s.host != nil {
		s.supervisor.Hold(s.host.lifeline)
	}
	if err == nil && s.root != nil {
		_ = s.supervisor.Adopt(s.root.Outer) // A supervisor that has died fails the next call too.
	}
	outer := s.spares
	s.spares = nil
	bound := make([]bool, len(outer))
	for i, m := range outer {
		bound[i] = err == nil && s.bindInside(m.point)
	}
	for i, m := range outer {
		_ = s.mounter.Unmount(m.point)
		// Removing the mount point also detaches the copies that other new namespaces have taken.
		detached := unix.Rmdir(m.point) == nil
		m.point += insideSuffix
		if bound[i] && detached {
			s.spares = append(s.spares, m)
		} else {
			m.discard()
		}
	}
	return err
}

const insideSuffix = "-inside"

func (s *stage) bindInside(point string) bool {
	inside := point + insideSuffix
	return os.Mkdir(inside, 0o700) == nil && s.supervisor.Bind(point, inside) == nil
}

// mountSpares makes the outer mounts. Where that fails, origins are mounted inside the namespace.
func (p *plan) mountSpares(s *stage) {
	needed := p.sparesNeeded()
	if s.isolation != supervisor.UserNamespace || s.host != nil || needed == 0 || proc.MapsOneUser() {
		return
	}
	if _, err := mounts.Helper(); err != nil {
		return
	}
	cache, err := errand.Run(lookLimit, nil, func() (string, error) { return cachedir.Locate(p.Settings.CacheDir) })
	if err != nil {
		return
	}
	s.mounter, err = supervisor.StartMounter()
	if err != nil {
		return
	}
	s.supervisor = s.mounter // It answers for the root directory until there is another.
	for i := range needed {
		var m spare
		m.point, err = p.mountUnderRoot(s, fmt.Sprint("/.spare-", i), func(point string) (err error) {
			m.connection, err = s.mounter.Mount(point, mounts.Options{Source: cache})
			return err
		})
		if err != nil {
			break
		}
		s.spares = append(s.spares, m)
	}
}

// dismissMounter waits for the command's start. Until then the job's own supervisor is in run's
// process group, and could not clear up after a SIGKILL to that.
func (s *stage) dismissMounter() {
	if s.mounter != nil {
		s.mounter.Finish()
		s.mounter = nil
	}
}

// takeSpare moves a spare to point.
func (s *stage) takeSpare(point string) (mounts.Connection, error) {
	m := s.spares[0]
	if err := s.supervisor.Move(m.point, point); err != nil {
		return mounts.Connection{}, err
	}
	s.spares = s.spares[1:]
	return m.connection, nil
}

// discardSpares removes those that no origin took. A program such as df would wait for them for ever.
func (s *stage) discardSpares() {
	for _, m := range s.spares {
		m.discard()
	}
	s.spares = nil
}

func (m spare) discard() {
	m.connection.Close()
	_ = unix.Rmdir(m.point) // That detaches the mount in the job's namespace.
}
