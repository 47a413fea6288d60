package keeper

import (
	"context"
	"errors"
	"log/slog"

	"stagefs/internal/rpc"
	"stagefs/internal/service/control"
	"stagefs/internal/sys/process"
)

// Member uses a cache's daemon with a mount's limits and patience, and has no mount. It is not safe
// for concurrent use.
type Member struct {
	Warnings []string // of limits that the daemon does not share

	keeper *Keeper
	conn   *rpc.Conn
}

// NewMember starts no daemon until the first call. The cache directory exists, and its path is resolved.
func NewMember(cache control.CacheSpec, origin string) *Member {
	cache.Address = control.CacheAddress(string(cache.Dir))
	k := &Keeper{options: Options{Cache: cache, Mount: control.MountSpec{Origin: control.Path(origin)}}, inForce: cache}
	k.ctx, k.cancel = context.WithCancel(context.Background())
	k.log = func() *slog.Logger { return slog.New(slog.DiscardHandler) }
	return &Member{keeper: k}
}

// Talk calls talk with a connection to the daemon. If that ends or is suspended meanwhile, it calls
// talk again with the next.
func (m *Member) Talk(ctx context.Context, talk func(context.Context, *rpc.Conn) error) error {
	ctx, cancel := context.WithTimeout(ctx, visitLimit)
	defer cancel()
	for pauses := rpc.NewPauses(); ; pauses.Wait(ctx) {
		if err := m.Start(ctx); err != nil {
			return err
		}
		err := talk(ctx, m.conn)
		if !errors.Is(err, rpc.ErrClosed) {
			return err
		}
		m.conn = nil
	}
}

// Start finds or starts the daemon, unless it has done so.
func (m *Member) Start(ctx context.Context) error {
	if m.conn != nil {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, attachLimit)
	defer cancel()
	if err := process.PrepareToStart(); err != nil {
		return err
	}
	joined, err := m.keeper.joinFirst(ctx)
	if err != nil {
		return err
	}
	m.conn, m.Warnings = joined.conn, joined.warnings
	go joined.hold(m.keeper.ctx)
	return nil
}

// Close hangs up. A daemon that nobody else uses then exits, which [HandOver] waits for.
func (m *Member) Close() { m.keeper.cancel() }
