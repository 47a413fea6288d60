package keeper

import (
	"context"

	"stagefs/internal/service/control"
)

// Prefetch has the mount's server fill the cache with a path inside the mount, until that is done or
// ctx ends. hear gets each of the server's answers.
func (k *Keeper) Prefetch(ctx context.Context, path control.Path, hear func(control.Message)) error {
	return Talk(k.Info(), func(conn *control.Conn) error {
		defer context.AfterFunc(ctx, func() { _ = conn.Close() })() // The server stops when we hang up.
		answer, err := conn.Call(control.Message{Op: control.OpPrefetch, Paths: []control.Path{path}})
		for ; err == nil; answer, err = conn.Answer() {
			hear(answer)
			if answer.Op == control.OpDone {
				return nil
			}
		}
		if ctx.Err() != nil {
			return nil
		}
		return err
	})
}
