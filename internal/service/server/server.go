package server

import (
	"fmt"
	"os"
	"sync"

	"stagefs/fs"
	"stagefs/internal/base/logs"
	"stagefs/internal/service/cachedir"
	"stagefs/internal/service/control"
	"stagefs/internal/service/process"
)

// Run serves the mounts that the parent process brings over its socket. It returns when the last
// of them has ended, or when it is told to hand over.
func Run(spec control.CacheSpec, version string, parent *os.File) error {
	handOver := process.BeginService()
	keepers, err := control.FileConn(parent)
	if err != nil {
		return fmt.Errorf("only stagefs itself starts a server: %w", err)
	}
	lifeline, _, err := process.NewLifeline()
	if err != nil {
		return err
	}
	if err := keepers.Send(control.Message{Op: control.OpHello}, lifeline); err != nil {
		return err
	}
	fs.Prepare()
	defer process.StartProfile(fmt.Sprint(".server.", os.Getpid()))()

	h := &host{
		cache: spec, version: version, lifeline: lifeline, users: process.NewUsers(),
		logs: logs.NewBook(cachedir.LogPath(string(spec.Dir))),
	}
	defer h.logs.Close()
	loaded := make(chan struct{})
	go process.KeepHeapSmall(loaded)
	go h.acceptKeepers(keepers, sync.OnceFunc(func() { close(loaded) }))

	select {
	case <-h.users.None():
	case <-handOver:
		h.pause()
	}
	return nil
}

// acceptKeepers takes a connection for each mount. Mounts outlive the parent's socket.
func (h *host) acceptKeepers(parent *control.Conn, attached func()) {
	defer h.users.Started()
	for {
		_, files, err := parent.Receive()
		if err != nil {
			return
		}
		for _, file := range files {
			if !h.users.Enter() {
				_ = file.Close()
				continue
			}
			go func() {
				defer h.users.Leave()
				h.serveKeeper(file, attached)
			}()
		}
		h.users.Started()
	}
}

func (h *host) serveKeeper(socket *os.File, attached func()) {
	conn, err := control.FileConn(socket)
	if err != nil {
		return
	}
	defer conn.Close()
	request, fds, err := conn.ReceiveFDs()
	if err != nil {
		return
	}
	h.attach(conn, request, fds, attached)
}
