package daemon

import (
	"context"
	"fmt"
	"os"

	"github.com/dustin/go-humanize"

	"stagefs/internal/rpc"
	"stagefs/internal/service/control"
	"stagefs/internal/sys/await"
)

func (d *daemon) keeperHandlers(keeper *rpc.Conn) []rpc.Handler {
	return []rpc.Handler{
		control.Join.Handle(func(ctx context.Context, request control.JoinRequest) (control.Welcome, error) {
			if d.spec.Visit { // The keeper tries again, and starts a daemon with the mount's limits.
				d.askToHandOver()
				keeper.Close()
				return control.Welcome{}, rpc.ErrClosed
			}
			return d.join(ctx, request), nil
		}),
		control.ResizeTree.Handle(func(_ context.Context, request control.ResizeRequest) (control.ResizeReply, error) {
			return d.resizeTree(request), nil
		}),
		control.Ping.Handle(func(context.Context, rpc.Empty) (rpc.Empty, error) { return rpc.Empty{}, nil }),
	}
}

// join has what happens to the cache also written to a mount's log, until its keeper hangs up.
func (d *daemon) join(ctx context.Context, request control.JoinRequest) control.Welcome {
	d.users.Started()
	log, closeLog := d.logs.Open(string(request.Mount.LogFile), request.Mount.LogLevel)
	context.AfterFunc(ctx, closeLog)
	if request.Resume {
		log.Info("a new daemon has taken over", "mount", string(request.Mount.Point), "pid", os.Getpid())
	}
	return d.welcome(request)
}

// welcome tells a keeper the limits in force, which it gives to the next daemon.
func (d *daemon) welcome(request control.JoinRequest) control.Welcome {
	go d.noteOrigin(request.Mount)
	inForce := d.spec
	// The default limit depends on the disk's free space, so a successor would work out another.
	inForce.OpenBytes = max(inForce.OpenBytes, d.ledger.State().Open)
	answer := control.Welcome{Cache: inForce, Descriptors: rpc.Files(d.lock.lifeline)}
	if !request.Resume {
		answer.Warnings = d.compare(request.Cache)
	}
	return answer
}

// compare warns of limits that a mount asks for and does not get.
func (d *daemon) compare(asked control.CacheSpec) (warnings []string) {
	const advice = "%s is ignored: the cache in %s is in use with %s, which holds until its last mount ends"
	otherSize := asked.Size != nil && (d.spec.Size == nil || *asked.Size != *d.spec.Size)
	if otherSize {
		await.Closed(diskPatience, d.ledger.Ready())
		if limit := d.ledger.State().Limit; asked.Size.Bytes != limit {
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
