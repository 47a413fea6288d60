package daemon

import (
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/dustin/go-humanize"
	"golang.org/x/sys/unix"

	"stagefs/cache"
	"stagefs/fs"
	"stagefs/internal/await"
	"stagefs/internal/control"
	"stagefs/internal/origin"
)

// attach serves the mount that a keeper hands over, until it ends.
func (d *daemon) attach(conn *control.Conn, request *control.Attach, fds []int) {
	held, err := receiveHeld(conn, request.Held)
	if err != nil || len(fds) < control.FileFolder {
		closeAll(fds)
		return
	}
	m := &mount{daemon: d, spec: request.Mount, keeper: conn, ended: make(chan struct{})}
	if len(fds) > control.FileFolder {
		m.folder = os.NewFile(uintptr(fds[control.FileFolder]), "the mount's folder")
	}
	m.log, m.closeLog = d.logs.open(string(m.spec.LogFile), m.spec.LogLevel)
	m.log = m.log.With("mount", string(m.spec.Point))
	if err := m.start(fds, held, request.Resume); err != nil {
		m.log.Error("cannot serve the mount", "cause", err)
		m.closeLog()
		_ = m.folder.Close()
		refuse(conn, err)
		return
	}
	if request.Resume {
		m.log.Info("a new daemon has taken over", "pid", os.Getpid())
	}
	inForce := d.spec
	if limit := d.cache.Stats().Limit; inForce.Size == nil && limit >= 2*cache.ChunkSize {
		inForce.Size = &control.Size{Bytes: limit}
	}
	answer := control.Message{Op: control.OpDone, Cache: &inForce, Warnings: d.compare(request.Cache)}
	m.serve(func() { _ = conn.Send(answer, d.lock.lifeline) })
}

func receiveHeld(conn *control.Conn, count int) (map[string]int, error) {
	held := map[string]int{}
	for range count {
		message, fds, err := conn.ReceiveFDs()
		if err != nil {
			for _, fd := range held {
				_ = unix.Close(fd)
			}
			return nil, err
		}
		if len(fds) > 0 {
			held[message.Key] = fds[0]
			closeAll(fds[1:])
		}
	}
	return held, nil
}

func closeAll(fds []int) {
	for _, fd := range fds {
		_ = unix.Close(fd)
	}
}

func (m *mount) start(fds []int, held map[string]int, resume bool) (err error) {
	spec := m.spec
	config := fs.Config{
		ID: spec.ID, Number: spec.Device, OriginPath: string(spec.Origin), Cache: m.daemon.cache, Group: &m.daemon.group, Keeper: m, Log: m.log,
		Device: fds[control.FileDevice], Requests: fds[control.FileRequests], Journal: fds[control.FileJournal], Held: held,
		User: spec.User, AllowOther: spec.AllowOther, OwnIDs: spec.OwnIDs, ReadOnly: spec.ReadOnly, TTL: spec.TTL, Timeout: spec.Timeout,
		LocalLocks: spec.LocalLocks, NoPassthrough: spec.NoPassthrough,
	}
	for _, pattern := range spec.Atomic {
		config.Atomic = append(config.Atomic, string(pattern))
	}
	if spec.Scratch != nil {
		if m.scratch, err = m.reserveScratch(resume); err != nil {
			closeAll(fds[:control.FileFolder])
			return err
		}
	}
	config.Scratch = m.scratch
	config.Origin = origin.New(origin.Config{
		Root: fds[control.FileOrigin], Path: string(spec.Origin), Type: spec.OriginType, Inode: spec.OriginInode,
		Local: spec.Scratch != nil, Timeout: spec.Timeout, As: config.User, Log: m.log,
	})
	m.fs, err = fs.Start(config)
	return err
}

func (m *mount) reserveScratch(resume bool) (*cache.Scratch, error) {
	ballast, err := -1, errors.New("the cache disk is unusable")
	if m.folder != nil {
		ballast, err = unix.Openat(int(m.folder.Fd()), "ballast", unix.O_RDWR|unix.O_CREAT|unix.O_CLOEXEC|unix.O_NOFOLLOW, 0o600)
	}
	if err != nil && !resume {
		return nil, fmt.Errorf("cannot reserve scratch in %s: %w. Choose another disk with --cache-dir", m.daemon.spec.Dir, err)
	}
	return m.daemon.cache.Scratch(ballast, cache.Size(*m.spec.Scratch), resume)
}

// compare warns of limits that a mount asks for and does not get.
func (d *daemon) compare(asked control.CacheSpec) (warnings []string) {
	const advice = "%s is ignored: the cache in %s is in use with %s, which holds until its last mount ends"
	if asked.Size != nil && (d.spec.Size == nil || *asked.Size != *d.spec.Size) {
		await.AtMost(time.Second, func() { <-d.cache.Ready() })
		if limit := d.cache.Stats().Limit; asked.Size.Bytes != limit {
			warnings = append(warnings, fmt.Sprintf(advice, "--cache-size", d.spec.Dir, sizeText(control.Size{Bytes: limit})))
		}
	}
	if asked.MinFree != d.spec.MinFree {
		warnings = append(warnings, fmt.Sprintf(advice, "--min-free", d.spec.Dir, sizeText(d.spec.MinFree)))
	}
	return warnings
}

func sizeText(size control.Size) string {
	if size.Percent != 0 {
		return fmt.Sprintf("%g%%", size.Percent)
	}
	return humanize.IBytes(uint64(size.Bytes))
}
