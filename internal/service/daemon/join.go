package daemon

import (
	"fmt"
	"os"
	"time"

	"github.com/dustin/go-humanize"

	"stagefs/cache"
	"stagefs/internal/base/await"
	"stagefs/internal/service/control"
)

// join stays with a mount's keeper until that hangs up. Meanwhile, what happens to the cache is
// also written to that mount's log.
func (d *daemon) join(keeper *control.Conn, request control.Attach) {
	d.users.Started()
	log, closeLog := d.logs.Open(string(request.Mount.LogFile), request.Mount.LogLevel)
	defer closeLog()
	if request.Resume {
		log.Info("a new daemon has taken over", "mount", string(request.Mount.Point), "pid", os.Getpid())
	}
	err := keeper.Send(d.welcome(request), d.lock.lifeline)
	if err == nil {
		_, _ = keeper.Answer() // The keeper sends nothing more, so this waits for it to hang up.
	}
}

// welcome tells a keeper the limits in force, which it gives to the next daemon.
func (d *daemon) welcome(request control.Attach) control.Message {
	go d.noteOrigin(request.Mount)
	inForce := d.spec
	limit := d.ledger.State().Limit
	// The default limit depends on the disk's free space, so a successor would work out another.
	if inForce.Size == nil && limit >= 2*cache.ChunkSize {
		inForce.Size = &control.Size{Bytes: limit}
	}
	answer := control.Message{Op: control.OpDone, Cache: &inForce}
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
		await.Closed(time.Second, d.ledger.Ready())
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
