package server

import (
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"

	"golang.org/x/sys/unix"

	"stagefs/cache"
	"stagefs/fs"
	"stagefs/internal/base/proc"
	"stagefs/internal/origin"
	"stagefs/internal/service/control"
	"stagefs/internal/service/relay"
)

// attach serves the mount of an OpAttach until it ends. It calls attached once the mount is usable.
func (h *host) attach(keeper *control.Conn, request control.Message, fds []int, attached func()) {
	attach := request.Attach
	if attach == nil || len(fds) < control.FileMountDir {
		control.CloseFDs(fds)
		keeper.Refuse(errors.New("the mount's descriptors did not arrive. Raise `ulimit -n`"))
		return
	}
	held, err := receiveHeld(keeper, attach.Held)
	if err != nil {
		control.CloseFDs(fds)
		return
	}
	m := h.newMount(keeper, attach, fds)
	if err := m.start(fds, held, attach.Resume); err != nil {
		m.log.Error("cannot serve the mount", "cause", err)
		m.release()
		keeper.Refuse(err)
		return
	}
	if attach.Resume {
		m.log.Info("a new server has taken over", "pid", os.Getpid())
	}
	m.serve(func() {
		attached()
		_ = keeper.Send(control.Message{Op: control.OpDone}, h.lifeline)
	})
}

func receiveHeld(keeper *control.Conn, count int) (map[string]int, error) {
	held := map[string]int{}
	for range count {
		message, fds, err := keeper.ReceiveFDs()
		if err != nil {
			control.CloseFDs(slices.Collect(maps.Values(held)))
			return nil, err
		}
		if len(fds) > 0 {
			held[message.Key] = fds[0]
			control.CloseFDs(fds[1:])
		}
	}
	return held, nil
}

func (h *host) newMount(keeper *control.Conn, attach *control.Attach, fds []int) *mount {
	spec := attach.Mount
	m := &mount{host: h, spec: spec, keeper: keeper, ended: make(chan struct{})}
	m.log, m.closeLog = h.logs.Open(string(spec.LogFile), spec.LogLevel)
	m.log = m.log.With("mount", string(spec.Point))
	if len(fds) > control.FileMountDir {
		m.dir = os.NewFile(uintptr(fds[control.FileMountDir]), "the mount's directory")
	}
	m.notes = newNotes(m.dir, m.log)
	m.cache = cache.Connect(cache.Options{
		Dir: string(h.cache.Dir), ID: spec.ID, Resumed: attach.Resume, Log: m.log, Dial: h.dialer(control.OpLedger),
	})
	return m
}

func (m *mount) start(fds []int, held map[string]int, resume bool) (err error) {
	spec := m.spec
	if spec.Scratch != nil {
		m.scratch, err = m.reserveScratch(resume)
		if err != nil {
			control.CloseFDs(fds[:control.FileMountDir])
			control.CloseFDs(slices.Collect(maps.Values(held)))
			return err
		}
	}
	config := fs.Config{
		ID: spec.ID, Number: spec.Device, OriginPath: string(spec.Origin),
		Cache: m.cache, Scratch: m.scratch, Group: m.newGroup(resume), Keeper: m, Log: m.log,
		Device: fds[control.FileDevice], Requests: fds[control.FileRequests], Journal: fds[control.FileJournal], Held: held,
		User: spec.User, AllowOther: spec.AllowOther, OneUser: spec.OneUser, OwnIDs: spec.OwnIDs,
		ReadOnly: spec.ReadOnly, TTL: spec.TTL, Timeout: spec.Timeout,
		LocalLocks: spec.LocalLocks, NoPassthrough: spec.NoPassthrough, KeepPrevious: spec.KeepPrevious,
		TraceFile: string(spec.TraceFile), WriteTrace: spec.WriteTrace, Peers: m.joinPeers(),
	}
	for _, pattern := range spec.Atomic {
		config.Atomic = append(config.Atomic, string(pattern))
	}
	if spec.Container != 0 {
		config.FindCaller = proc.NewContainer(spec.Container).Find
	}
	config.Origin = origin.New(origin.Config{
		Root: fds[control.FileOrigin], Path: string(spec.Origin), Type: spec.OriginType, Inode: spec.OriginInode,
		Local: spec.Scratch != nil, Timeout: spec.Timeout, As: config.User, Log: m.log,
	})
	m.fs, err = fs.Start(config)
	return err
}

// newGroup connects the mount with the cache's others. No notice arrives before the mount is served.
func (m *mount) newGroup(resume bool) fs.Group {
	var shown string
	if m.spec.Scratch == nil {
		shown = string(m.spec.Origin)
	}
	m.relay = relay.NewMember(relay.Config{
		Origin: shown, Resumed: resume, Dial: m.host.dialer(control.OpRelay), Report: m.report,
		Deliver: func(notice fs.Notice) { m.fs.Deliver(notice) },
	})
	return fs.Group{Origin: shown, Relay: m.relay}
}

func (m *mount) reserveScratch(resume bool) (*cache.Scratch, error) {
	if m.spec.SoftScratch {
		promise, err := m.cache.SoftScratch(cache.Size(*m.spec.Scratch), resume)
		m.soft = &softScratch{path: string(m.spec.Origin), promise: promise}
		return promise, err
	}
	ballast, err := m.openBallast()
	if err != nil && !resume { // A job that is running goes on without a ballast.
		return nil, fmt.Errorf("cannot reserve scratch in %s: %w. Choose another disk with --cache-dir", m.host.cache.Dir, err)
	}
	return m.cache.Scratch(ballast, cache.Size(*m.spec.Scratch), resume)
}

func (m *mount) openBallast() (fd int, err error) {
	if m.dir == nil {
		return -1, errors.New("the cache disk is unusable")
	}
	return unix.Openat(int(m.dir.Fd()), "ballast", unix.O_RDWR|unix.O_CREAT|unix.O_CLOEXEC|unix.O_NOFOLLOW, 0o600)
}
