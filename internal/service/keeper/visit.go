package keeper

import (
	"context"
	"errors"
	"fmt"
	"os"
	"time"

	"stagefs/internal/service/control"
)

// visitLimit allows for removing millions of files.
const visitLimit = 10 * time.Minute

// Clean drops what is not in use from a cache directory; see [Visit].
func Clean(dir string) (control.Tally, error) {
	answer, err := Visit(dir, control.Message{Op: control.OpClean})
	if answer.Tally == nil {
		return control.Tally{}, err
	}
	return *answer.Tally, err
}

// Visit sends one request to the daemon of a cache directory, which exists and whose path is
// resolved. If none is running it starts one for the purpose, with room for all that is there.
func Visit(dir string, request control.Message) (control.Message, error) {
	defer HandOver()
	spec := control.CacheSpec{Dir: control.Path(dir), Address: control.CacheAddress(dir), Size: &control.Size{Percent: 100}, Visit: true}
	ctx, cancel := context.WithTimeout(context.Background(), attachLimit)
	defer cancel()
	for s := newSearch(spec); ; s.pause(ctx) {
		conn, err := s.next(ctx)
		if errors.As(err, new(control.Silence)) {
			return control.Message{}, fmt.Errorf("%w. Resume its job, or kill that process and try again", err)
		}
		if err != nil {
			return control.Message{}, err
		}
		_ = conn.SetDeadline(time.Now().Add(visitLimit))
		answer, err := conn.Call(request)
		_ = conn.Close()
		if os.IsTimeout(err) {
			return answer, fmt.Errorf("the daemon of the cache directory %s gave no answer in %v. Check that its disk works", dir, visitLimit)
		}
		if err == nil || errors.As(err, new(control.Refusal)) {
			return answer, err
		}
	}
}
