package keeper

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"

	"stagefs/internal/service/control"
)

// keeperSocket is where a keeper listens. A caller gets a Hello, and may send OpEnd. The answer is
// OpInUse, or else the connection ends when the keeper has cleared up.
type keeperSocket struct {
	keeper   *Keeper
	listener *net.UnixListener
	ctx      context.Context
	hangUp   context.CancelFunc // ends every caller's connection
}

// keeperAddress is where the keeper of the mount with that "major:minor" listens.
func keeperAddress(device string) control.Address {
	return control.Address("@stagefs/keeper/" + device)
}

func (k *Keeper) listen() (*keeperSocket, error) {
	listener, err := keeperAddress(k.options.Mount.Device).Listen()
	if err != nil {
		return nil, fmt.Errorf("open the keeper's socket: %w", err)
	}
	s := &keeperSocket{keeper: k, listener: listener}
	s.ctx, s.hangUp = context.WithCancel(context.Background())
	return s, nil
}

func (s *keeperSocket) serve() { control.Accept(s.listener, slog.New(s.keeper.logs), s.answer) }

func (s *keeperSocket) answer(conn *control.Conn) {
	defer context.AfterFunc(s.ctx, func() { _ = conn.Close() })()
	// Any user may learn that the keeper lives, but only its own and root may end the mount.
	err := conn.Send(control.Message{Op: control.OpHello, Hello: &control.Hello{Protocol: control.Protocol}})
	if err != nil || !conn.FromOwner() {
		return
	}
	request, err := conn.Answer()
	if err != nil || request.Op != control.OpEnd {
		return
	}
	_, err = s.keeper.End(request.Force)
	if errors.Is(err, errInUse) {
		_ = conn.Send(control.Message{Op: control.OpInUse})
		return
	}
	s.keeper.Close() // Even if no server answered: the mount is gone, so none is needed.
}

func (s *keeperSocket) close() {
	_ = s.listener.Close()
	s.hangUp()
}
