package keeper

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"time"

	"stagefs/internal/control"
)

// door is a keeper's own socket. A caller gets a Hello, and may send OpEnd. The answer is
// OpInUse, or else the connection ends when the keeper has cleared up.
type door struct {
	keeper   *Keeper
	listener *net.UnixListener
	ctx      context.Context
	shut     context.CancelFunc
}

func doorAddress(device string) control.Address { return control.Address("@stagefs/keeper/" + device) }

func openDoor(k *Keeper) (*door, error) {
	listener, err := doorAddress(k.options.Mount.Device).Listen()
	if err != nil {
		return nil, fmt.Errorf("open the keeper's socket: %w", err)
	}
	d := &door{keeper: k, listener: listener}
	d.ctx, d.shut = context.WithCancel(context.Background())
	return d, nil
}

func (d *door) serve() {
	for d.ctx.Err() == nil {
		socket, err := d.listener.AcceptUnix()
		if err != nil {
			sleep(d.ctx, 100*time.Millisecond)
		} else if conn, err := control.NewConn(socket); err == nil {
			go d.answer(conn)
		}
	}
}

func (d *door) answer(conn *control.Conn) {
	defer conn.Close()
	defer context.AfterFunc(d.ctx, func() { _ = conn.Close() })()
	hello := control.Message{Op: control.OpHello, Hello: &control.Hello{Protocol: control.Protocol}}
	if conn.Send(hello) != nil || conn.Peer.Uid != 0 && int(conn.Peer.Uid) != os.Geteuid() {
		return
	}
	request, err := conn.Answer()
	if err != nil || request.Op != control.OpEnd {
		return
	}
	if _, err := d.keeper.End(request.Force); errors.Is(err, errInUse) {
		_ = conn.Send(control.Message{Op: control.OpInUse})
	} else {
		d.keeper.Close() // Even if no daemon answered: the mount is gone, so none is needed.
	}
}

func (d *door) close() {
	_ = d.listener.Close()
	d.shut()
}
