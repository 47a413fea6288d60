package keeper

import (
	"context"
	"errors"

	"stagefs/internal/control"
)

// Clean drops what is not in use from a cache directory, and starts a daemon for that if
// none is running. The directory exists, and its path is resolved.
func Clean(spec control.CacheSpec) (control.Tally, error) {
	defer HandOver()
	spec.Address = control.CacheAddress(string(spec.Dir))
	ctx, cancel := context.WithTimeout(context.Background(), attachLimit)
	defer cancel()
	for s := newSearch(spec); ; s.pause(ctx) {
		conn, err := s.next(ctx)
		if err != nil {
			return control.Tally{}, err
		}
		answer, err := conn.Call(control.Message{Op: control.OpClean})
		_ = conn.Close()
		if answer.Tally != nil {
			return *answer.Tally, err
		} else if err == nil || errors.As(err, new(control.Refusal)) {
			return control.Tally{}, err
		}
	}
}
