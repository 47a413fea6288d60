package keeper

import (
	"context"
	"errors"
	"fmt"

	"stagefs/internal/rpc"
	"stagefs/internal/service/control"
)

// keeperSocket is where a keeper listens. A caller may call [control.End]. That is answered if the
// mount is in use, and otherwise the connection ends when the keeper has cleared up.
type keeperSocket struct {
	keeper   *Keeper
	listener *rpc.Listener
	ctx      context.Context
	hangUp   context.CancelFunc // ends every caller's connection
}

// keeperAddress is where the keeper of the mount with that "major:minor" listens.
func keeperAddress(device string) rpc.Address {
	return rpc.Address("@stagefs/keeper/" + device)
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

// serve lets any user learn that the keeper lives. Only its own user and root may end the mount.
func (s *keeperSocket) serve() {
	s.listener.Serve(rpc.Service{Admit: func(*rpc.Conn) error { return nil }, Serve: func(conn *rpc.Conn) {
		if conn.FromOwner() {
			defer context.AfterFunc(s.ctx, conn.Close)()
			conn.Serve(control.End.Handle(s.end))
		}
	}})
}

func (s *keeperSocket) end(_ context.Context, request control.EndRequest) (control.EndReply, error) {
	if _, err := s.keeper.End(request.Force); errors.Is(err, errInUse) {
		return control.EndReply{InUse: true}, nil
	}
	s.keeper.Close() // Even if no server answered: the mount is gone, so none is needed.
	return control.EndReply{}, nil
}

func (s *keeperSocket) close() {
	s.listener.Close()
	s.hangUp()
}
