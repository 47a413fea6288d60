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
	"stagefs/internal/origin"
	"stagefs/internal/rpc"
	"stagefs/internal/service/control"
	"stagefs/internal/service/daemon/relay"
	"stagefs/internal/sys/proc"
)

// serveKeeper serves the mount that a keeper offers, until that ends. It calls attached once the
// mount is usable.
func (h *host) serveKeeper(socket *os.File, attached func()) {
	keeper, err := rpc.FileConn(socket)
	if err != nil {
		return
	}
	defer keeper.Close()
	m := &mount{host: h, keeper: keeper, ended: make(chan struct{})}
	held := map[string]int{}
	hold := control.Hold.Handle(func(message control.Held) {
		for _, fd := range message.TakeFDs() {
			held[message.Key] = fd
		}
	})
	outcome := make(chan error, 1)
	attach := control.Attach.HandleInOrder(func(request control.AttachRequest, r rpc.Responder[rpc.Empty]) {
		err := m.attach(request, held)
		if err == nil {
			attached()
			r.Reply(rpc.Empty{})
		} else {
			r.Refuse(err)
		}
		outcome <- err
	})
	keeper.Start(append(m.handlers(keeper), hold, attach)...)
	go func() {
		<-keeper.Done()
		close(outcome)
	}()
	err, offered := <-outcome
	switch {
	case !offered:
		closeHeld(held)
	case err == nil:
		m.serve()
	}
}

func closeHeld(held map[string]int) { rpc.CloseFDs(slices.Collect(maps.Values(held))) }

// attach takes over the descriptors, and makes the mount usable.
func (m *mount) attach(request control.AttachRequest, held map[string]int) error {
	fds := request.TakeFDs()
	if len(fds) < request.Sent {
		rpc.CloseFDs(fds)
		closeHeld(held)
		return errors.New("the mount's descriptors did not arrive. Raise `ulimit -n`")
	}
	m.spec = request.Mount
	m.log, m.closeLog = m.host.logs.Open(string(m.spec.LogFile), m.spec.LogLevel)
	m.log = m.log.With("mount", string(m.spec.Point))
	m.custody = newCustody(m.keeper, fds[control.FileWithheld], held, m.log)
	if request.HasMountDir {
		m.dir = os.NewFile(uintptr(fds[control.FileCount]), "the mount's directory")
	}
	if request.HasClone {
		held[fs.CloneKey] = fds[len(fds)-1]
	}
	m.notes = newNotes(m.dir, m.log)
	// Dialling waits for a daemon to appear, since the keeper starts one whenever there is none.
	spec := m.host.cache
	m.cache = cache.Connect(cache.Options{
		Dir: string(spec.Dir), ID: m.spec.ID, Resumed: request.Resume, Outranks: m.spec.User != nil, Log: m.log, Dial: spec.Address.Await,
	})

	if err := m.start(fds[:control.FileWithheld], held, request.Resume); err != nil {
		m.log.Error("cannot serve the mount", "cause", err)
		m.release()
		return err
	}
	if request.Resume {
		m.log.Info("a new server has taken over", "pid", os.Getpid())
	}
	m.announce()
	return nil
}

func (m *mount) start(fds []int, held map[string]int, resume bool) (err error) {
	spec := m.spec
	if spec.Scratch != nil {
		m.scratch, err = m.reserveScratch(resume)
		if err != nil {
			rpc.CloseFDs(fds)
			closeHeld(held)
			return err
		}
	}
	config := fs.Config{
		ID: spec.ID, Number: spec.Device, OriginPath: string(spec.Origin),
		Cache: m.cache, Scratch: m.scratch, Group: m.newGroup(resume), Keeper: m, Log: m.log,
		Device: fds[control.FileDevice], Requests: fds[control.FileRequests], Journal: fds[control.FileJournal], Held: held,
		User: spec.User, AllowOther: spec.AllowOther, OneUser: spec.OneUser, OwnIDs: spec.OwnIDs,
		ReadOnly: spec.ReadOnly, Mask: string(spec.Mask), TTL: spec.TTL, Timeout: spec.Timeout,
		LocalLocks: spec.LocalLocks, NoPassthrough: spec.NoPassthrough, KeepPrevious: spec.KeepPrevious,
		TraceFile: string(spec.TraceFile), WriteTrace: spec.WriteTrace, Input: control.Strings(spec.Input),
		Tally: spec.Tally, Atomic: control.Strings(spec.Atomic), Trusted: control.Strings(spec.Trusted), Peers: m.joinPeers(),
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
		Origin: shown, Resumed: resume, Dial: m.host.cache.Address.Await, Report: m.report,
		Deliver: func(notice control.Notice) bool { return m.fs.Deliver(notice) },
	})
	return fs.Group{Origin: shown, Relay: m.relay}
}

func (m *mount) reserveScratch(resume bool) (*cache.Scratch, error) {
	if m.spec.Elastic {
		m.elastic = newElasticScratch(m, resume)
		if !m.spec.Outputs { // The summary gives its peak.
			m.soft = &softScratch{path: string(m.spec.Origin), promise: m.elastic.room.Scratch}
		}
		return m.elastic.room.Scratch, nil
	}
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
