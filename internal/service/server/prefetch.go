package server

import (
	"context"
	"fmt"
	"sync"
	"time"

	"stagefs/internal/base/await"
	"stagefs/internal/service/control"
)

const (
	// maxPrefetchBytes bounds the text of one request's paths, since any job's user can send one.
	maxPrefetchBytes = 256 << 20
	// maxWarnings is how many failed paths are named. The rest are only counted.
	maxWarnings   = 100
	progressEvery = 100 * time.Millisecond
)

// prefetch runs a request until it is done, or its caller hangs up.
func (m *mount) prefetch(conn *control.Conn, request control.Message) {
	paths, err := receivePaths(conn, request)
	if err != nil {
		conn.Refuse(err)
		return
	}
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	go func() { _, _ = conn.Answer(); cancel() }()

	var mu sync.Mutex
	var warnings []string
	warned := 0
	job := m.fs.PlanPrefetch(ctx, paths, func(err error) {
		mu.Lock()
		defer mu.Unlock()
		warned++
		if warned <= maxWarnings {
			warnings = append(warnings, err.Error())
		}
	})
	report := func(op control.Op) {
		mu.Lock()
		news := warnings
		warnings = nil
		mu.Unlock()
		_ = conn.Send(control.Message{Op: op, Tally: new(control.Tally(job.Progress())), Warnings: news})
	}
	_ = conn.Send(control.Message{Op: control.OpPlan, Tally: &control.Tally{Files: job.Files, Bytes: job.Bytes}, Room: job.Room})
	done := make(chan struct{})
	go func() {
		defer close(done)
		job.Run(ctx, request.Pin)
		await.AtMost(saveLimit, m.cache.Save)
	}()
	for {
		select {
		case <-done:
			report(control.OpProgress)
			report(control.OpDone)
			return
		case <-time.After(progressEvery):
			report(control.OpProgress)
		}
	}
}

// receivePaths gathers the paths of a request, and of the messages that continue it.
func receivePaths(conn *control.Conn, request control.Message) (paths []string, err error) {
	const stringHeader = 16
	for size := 0; ; {
		if err := checkPaths(request.Paths); err != nil {
			return nil, err
		}
		for _, path := range request.Paths {
			paths = append(paths, string(path))
			size += len(path) + stringHeader
		}
		if size > maxPrefetchBytes {
			return nil, fmt.Errorf("the list of paths is over %d MiB. Name their directories instead", maxPrefetchBytes>>20)
		}
		if !request.More {
			return paths, nil
		}
		request, err = conn.Answer()
		if err != nil {
			return nil, err
		}
	}
}
