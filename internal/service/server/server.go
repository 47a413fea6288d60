package server

import (
	"context"
	"fmt"
	"log/slog"
	"os"
	"sync"

	"stagefs/fs"
	"stagefs/internal/rpc"
	"stagefs/internal/service/control"
	"stagefs/internal/sys/process"
)

// Run serves the mounts that the parent process brings over its socket. It returns when the last
// of them has ended, or when it is told to hand over.
func Run(spec control.CacheSpec, version string, parent *os.File) error {
	handOver := process.BeginService()
	keepers, err := rpc.FileConn(parent)
	if err != nil {
		return fmt.Errorf("only stagefs itself starts a server: %w", err)
	}
	lifeline, _, err := process.NewLifeline()
	if err != nil {
		return err
	}
	if err := control.Started.Send(context.Background(), keepers, control.Handover{Descriptors: rpc.Files(lifeline)}); err != nil {
		return err
	}
	fs.Prepare()
	defer process.StartProfile(fmt.Sprint(".server.", os.Getpid()))()

	h := newHost(spec, version)
	defer h.logs.Close()
	defer h.listen(control.ServersAddress(spec.Address), slog.New(h.logs), admitOwner, h.serveReports)()
	loaded := make(chan struct{})
	go process.KeepHeapSmall(loaded)
	go process.KeepSpareProcessors()
	go h.acceptKeepers(keepers, sync.OnceFunc(func() { close(loaded) }))

	select {
	case <-h.users.None():
	case <-handOver:
		h.pause()
	}
	return nil
}

// acceptKeepers takes a connection for each mount. Mounts outlive the parent's socket.
func (h *host) acceptKeepers(parent *rpc.Conn, attached func()) {
	defer h.users.Started()
	parent.Serve(control.Connect.Handle(func(handover control.Handover) {
		defer h.users.Started()
		for _, socket := range handover.TakeFiles() {
			if !h.users.Enter() {
				_ = socket.Close()
				continue
			}
			go func() {
				defer h.users.Leave()
				h.serveKeeper(socket, attached)
			}()
		}
	}))
}
