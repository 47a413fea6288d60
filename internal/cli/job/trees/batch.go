package trees

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"stagefs/internal/cli/report"
	"stagefs/internal/service/stagein"
	"stagefs/internal/sys/await"
	"stagefs/internal/sys/copying"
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
	tasks  map[string]*task // by Tree.At
}

type task struct {
	tree     Tree
	through  string
	stop     context.CancelFunc
	progress atomic.Pointer[copying.Progress]
	done     chan struct{}
	copy     Copy // set before done is closed
}

// NewBatch makes one that gives up when ctx ends.
func (s Stager) NewBatch(ctx context.Context, form stagein.Form) *Batch {
	return &Batch{stager: s, form: form, ctx: ctx, tasks: map[string]*task{}}
}

// Start begins to stage a tree, unless it has already. through is [stagein.Request.Through].
func (b *Batch) Start(t Tree, through string) {
	if b.tasks[t.At] == nil {
		b.start(t, through)
	}
}

func (b *Batch) start(t Tree, through string) {
	ctx, stop := context.WithCancel(b.ctx)
	work := &task{tree: t, through: through, stop: stop, done: make(chan struct{})}
	work.progress.Store(new(copying.Progress))
	b.tasks[t.At] = work
	request := stagein.Request{
		Source: t.Source, At: t.At, Form: b.form, Through: through,
		Cache: b.stager.Settings.Cache(), User: b.stager.User, Timeout: b.stager.Settings.Timeout,
		Show: func(progress copying.Progress) { work.progress.Store(&progress) },
	}
	go func() {
		defer close(work.done)
		began := time.Now()
		tree, err := stagein.Stage(ctx, request)
		work.copy = Copy{Tree: tree, Err: err, Took: time.Since(began)}
	}()
}

// Wait returns what came of a tree that has been started. It waits no longer than the batch lasts.
func (b *Batch) Wait(t Tree) Copy { return b.tasks[t.At].wait(b.ctx) }

func (work *task) wait(ctx context.Context) Copy {
	select {
	case <-work.done:
	case <-ctx.Done():
	}
	select {
	case <-work.done:
		return work.copy
	default:
		return Copy{Err: context.Cause(ctx)}
	}
}

// WaitForAll calls show after each pause. It returns early, with the cause, if the batch ends or an
// archive fails. A directory's failure is left to Wait.
func (b *Batch) WaitForAll(pause time.Duration, show func(copying.Progress)) error {
	archives, directories := b.sorted()
	err := b.await(slices.Concat(archives, directories), pause, show)
	if !errors.Is(err, stagein.ErrNoRoom) || len(directories) == 0 {
		return err
	}
	// The directories may have taken the room, and only they can do without a copy. So they go second this time.
	_ = closeAll(directories)
	for _, work := range archives {
		if errors.Is(b.await([]*task{work}, pause, show), stagein.ErrNoRoom) {
			b.start(work.tree, work.through)
		}
	}
	err = b.await(archives, pause, show)
	for _, work := range directories {
		b.start(work.tree, work.through)
	}
	if err != nil {
		return err
	}
	return b.await(directories, pause, show)
}

func (b *Batch) sorted() (archives, directories []*task) {
	for _, work := range b.tasks {
		if work.tree.IsArchive() {
			archives = append(archives, work)
		} else {
			directories = append(directories, work)
		}
	}
	return archives, directories
}

// await waits for the present tasks of those tasks' trees.
func (b *Batch) await(tasks []*task, pause time.Duration, show func(copying.Progress)) error {
	ended := make(chan error, len(tasks))
	for _, work := range tasks {
		work := b.tasks[work.tree.At]
		go func() {
			if err := work.wait(b.ctx).Err; err != nil && (work.tree.IsArchive() || b.ctx.Err() != nil) {
				ended <- work.tree.Refuse(err)
				return
			}
			ended <- nil
		}()
	}
	looks := time.NewTicker(pause)
	defer looks.Stop()
	for left := len(tasks); left > 0; {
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
func (b *Batch) progress() (sum copying.Progress) {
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

// Close gives up the trees that are not ready, and lets go of the others. An error means that the disk
// has failed to store one. A nil batch has nothing to close.
func (b *Batch) Close() error {
	if b == nil {
		return nil
	}
	return closeAll(slices.Collect(maps.Values(b.tasks)))
}

func closeAll(tasks []*task) error {
	var all errgroup.Group
	for _, work := range tasks {
		all.Go(func() error {
			work.stop()
			if !await.Closed(stopLimit, work.done) || work.copy.Err != nil {
				return nil
			}
			if err := work.copy.Close(); err != nil {
				return fmt.Errorf("the cache's disk failed to store the copy of %q, so a job may have read wrong data: %w. "+
					"Choose another --cache-dir", work.tree.Source, err)
			}
			return nil
		})
	}
	return all.Wait()
}

// NotStaged is the warning for a directory that gets a :static mount instead.
func NotStaged(t Tree, cause error) string {
	return fmt.Sprintf("%q is cached as :static, because it cannot be staged in: %s", t.Source, report.PrintableMessage(cause.Error()))
}
