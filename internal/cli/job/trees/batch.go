package trees

import (
	"context"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"stagefs/internal/cli/report"
	"stagefs/internal/service/stagein"
	"stagefs/internal/sys/await"
)

// stopLimit is how long a copy has to clear up once it is not wanted. The origin or the disk may hang.
const stopLimit = 2 * time.Second

// Copy is what came of staging one tree.
type Copy struct {
	*stagein.Tree // nil with an error
	Err           error
	Took          time.Duration
}

// Describe gives the figures of a copy that has been made.
func (c Copy) Describe(t Tree) report.StagedIn {
	return report.StagedIn{Source: t.Source, At: t.At, Files: c.Files, Bytes: c.Bytes, Fetched: c.Fetched, Took: c.Took}
}

// Notes gives its warnings, each with the source's name.
func (c Copy) Notes(t Tree) (warnings []string) {
	for _, warning := range c.Warnings {
		warnings = append(warnings, fmt.Sprintf("%q: %s", t.Source, report.PrintableMessage(warning)))
	}
	return warnings
}

// Batch is trees that are being staged at once. One goroutine uses it.
type Batch struct {
	stager Stager
	form   stagein.Form
	ctx    context.Context
	cancel context.CancelFunc
	tasks  map[string]*task // by Tree.At
}

type task struct {
	tree     Tree
	done     chan struct{}
	copy     Copy // set before done is closed
	progress atomic.Pointer[stagein.Progress]
}

// NewBatch makes one that gives up when ctx ends.
func (s Stager) NewBatch(ctx context.Context, form stagein.Form) *Batch {
	b := &Batch{stager: s, form: form, tasks: map[string]*task{}}
	b.ctx, b.cancel = context.WithCancel(ctx)
	return b
}

// Start begins to stage a tree, unless it has already. through is [stagein.Request.Through].
func (b *Batch) Start(t Tree, through string) {
	if b.tasks[t.At] != nil {
		return
	}
	work := &task{tree: t, done: make(chan struct{})}
	work.progress.Store(new(stagein.Progress))
	b.tasks[t.At] = work
	request := stagein.Request{
		Source: t.Source, At: t.At, Form: b.form, Through: through,
		Cache: b.stager.Settings.Cache(), User: b.stager.User, Timeout: b.stager.Settings.Timeout,
		Show: func(progress stagein.Progress) { work.progress.Store(&progress) },
	}
	go func() {
		defer close(work.done)
		began := time.Now()
		tree, err := stagein.Stage(b.ctx, request)
		work.copy = Copy{Tree: tree, Err: err, Took: time.Since(began)}
	}()
}

// Wait returns what came of a tree that has been started. It waits no longer than the batch lasts.
func (b *Batch) Wait(t Tree) Copy {
	work := b.tasks[t.At]
	select {
	case <-work.done:
	case <-b.ctx.Done():
	}
	select {
	case <-work.done:
		return work.copy
	default:
		return Copy{Err: context.Cause(b.ctx)}
	}
}

// WaitForAll calls show after each pause. It returns early, with the cause, if the batch ends or an
// archive fails. A directory's failure is left to Wait.
func (b *Batch) WaitForAll(pause time.Duration, show func(report.Progress)) error {
	ended := make(chan error, len(b.tasks))
	for _, work := range b.tasks {
		go func() {
			if err := b.Wait(work.tree).Err; err != nil && (work.tree.IsArchive() || b.ctx.Err() != nil) {
				ended <- work.tree.Refuse(err)
				return
			}
			ended <- nil
		}()
	}
	looks := time.NewTicker(pause)
	defer looks.Stop()
	for left := len(b.tasks); left > 0; {
		select {
		case <-looks.C:
			show(b.progress())
		case err := <-ended:
			if err != nil {
				return err
			}
			left--
		}
	}
	return nil
}

// progress is the sum of all the trees'. It counts files only if all of them do.
func (b *Batch) progress() (sum report.Progress) {
	hasArchive := false
	for _, work := range b.tasks {
		p := work.progress.Load()
		hasArchive = hasArchive || work.tree.IsArchive()
		sum.Files += p.Files
		sum.TotalFiles += p.TotalFiles
		sum.Bytes += p.Bytes
		sum.TotalBytes += p.TotalBytes
	}
	if hasArchive {
		sum.TotalFiles = 0
	}
	return sum
}

// Close gives up the trees that are not ready, and lets go of the others. A nil batch has nothing to close.
func (b *Batch) Close() {
	if b == nil {
		return
	}
	b.cancel()
	var all sync.WaitGroup
	for _, work := range b.tasks {
		all.Go(func() {
			if await.Closed(stopLimit, work.done) && work.copy.Err == nil {
				work.copy.Close()
			}
		})
	}
	all.Wait()
}

// NotStaged is the warning for a directory that gets a :static mount instead.
func NotStaged(t Tree, cause error) string {
	return fmt.Sprintf("%q is cached as :static, because it cannot be staged in: %s", t.Source, report.PrintableMessage(cause.Error()))
}
