package histories

import (
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"time"

	"stagefs/test/node"
)

// A cluster is an origin, and the paths at which the two nodes find it.
type cluster struct {
	node     *node.Node
	mounts   [nodeCount]string
	patience time.Duration // for what a mount does after a call has returned
}

// Histories spend most of their time resting or waiting for another process, so many run at once.
const parallelHistories = 16

// runAll runs each history in a directory of its own.
func (c cluster) runAll(histories []history) []*run {
	var runs []*run
	for _, h := range histories {
		r := &run{history: h, cluster: c, oracle: newOracle(h.planted)}
		r.failure = r.plant()
		runs = append(runs, r)
	}
	time.Sleep(restPause)
	var group sync.WaitGroup
	turns := make(chan struct{}, parallelHistories)
	for _, r := range runs {
		turns <- struct{}{}
		group.Go(func() {
			if r.failure == nil {
				r.failure = r.play()
			}
			<-turns
		})
	}
	group.Wait()
	return runs
}

// A run is one history on one cluster.
type run struct {
	history
	cluster   cluster
	directory string // on the origin
	oracle    *oracle
	listener  *net.UnixListener
	actors    [processCount]*remote

	failure    error
	failedCall call
}

func (r *run) plant() (err error) {
	r.directory, err = os.MkdirTemp(r.cluster.node.Backing, fmt.Sprint("seed-", r.seed, "-"))
	if err != nil {
		return err
	}
	return r.planted.plant(r.directory, r.blockSize)
}

func (r *run) play() (err error) {
	r.listener, err = net.ListenUnix("unix", &net.UnixAddr{Name: "@" + filepath.Base(r.directory)})
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, r.cleanUp()) }()
	for _, c := range r.calls {
		if !r.oracle.admits(c) {
			continue
		}
		if err := r.step(c); err != nil {
			r.failedCall = c
			return err
		}
	}
	return nil
}

func (r *run) cleanUp() error {
	err := r.listener.Close()
	for _, a := range r.actors {
		if a != nil {
			err = errors.Join(err, a.end(opKill))
		}
	}
	return err
}

const pollPause = 5 * time.Millisecond

func (r *run) step(c call) (err error) {
	e := event{call: c, began: time.Now()}
	e.got, err = r.perform(c)
	for deadline := time.Now().Add(r.cluster.patience); err == nil && e.got == refused && r.oracle.mustGrant(c); {
		if time.Now().After(deadline) {
			return fmt.Errorf("nobody holds that lock, but it was refused for %v", r.cluster.patience)
		}
		time.Sleep(pollPause)
		e.got, err = r.perform(c)
	}
	if err != nil {
		return err
	}
	return r.judge(e)
}

func (r *run) judge(e event) error {
	for deadline := time.Now().Add(r.cluster.patience); ; time.Sleep(pollPause) {
		origin, err := takeSnapshot(r.directory, r.blockSize)
		if err != nil {
			return err
		}
		e.ended = time.Now()
		v := r.oracle.judge(e, origin)
		if v == nil {
			return nil
		}
		if !v.mayPass || e.ended.After(deadline) {
			return v
		}
	}
}

func (r *run) perform(c call) (result, error) {
	caller := r.actors[c.Process]
	switch c.Op {
	case opRest:
		time.Sleep(restPause)
		return succeeded, nil
	case opStart:
		return r.start(c)
	case opExit, opKill:
		r.actors[c.Process] = nil
		return succeeded, caller.end(c.Op)
	}
	got, err := caller.perform(c)
	if c.Op == opFork && err == nil && got == succeeded {
		r.actors[c.Child], err = acceptActor(r.listener)
	}
	return got, err
}

func (r *run) start(c call) (got result, err error) {
	a := actor{
		Socket:    r.listener.Addr().String(),
		Root:      filepath.Join(r.cluster.mounts[c.Node], filepath.Base(r.directory)),
		BlockSize: r.blockSize,
	}
	for slot := range a.Slots {
		a.Slots[slot] = noDescriptor
	}
	command := r.cluster.node.Child(actorName, a.encode())
	command.Stderr = os.Stderr
	if err := command.Start(); err != nil {
		return got, err
	}
	go func() { _ = command.Wait() }() // Many are killed, and any other early end fails a call.
	if r.actors[c.Process], err = acceptActor(r.listener); err != nil {
		return got, err
	}
	return r.actors[c.Process].perform(c)
}

// made lists the calls of a failed run, up to the one that failed.
func (r *run) made() (calls []call) {
	for _, e := range r.oracle.events {
		calls = append(calls, e.call)
	}
	return append(calls, r.failedCall)
}

// transcript describes a failed run.
func (r *run) transcript() string {
	var text strings.Builder
	fmt.Fprintf(&text, "the origin starts with %v, in blocks of %d bytes\n", r.planted, r.blockSize)
	for i, e := range r.oracle.events {
		fmt.Fprintf(&text, "%3d  %v -> %v\n", i+1, e.call, e.got)
	}
	fmt.Fprintf(&text, "%3d  %v: %v\n", len(r.oracle.events)+1, r.failedCall, r.failure)
	fmt.Fprintf(&text, "liberties before that call: %q", r.oracle.liberties())
	return text.String()
}
