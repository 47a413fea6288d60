package share

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/cenkalti/backoff/v5"

	"stagefs/fs"
	"stagefs/internal/service/control"
	"stagefs/internal/sys/await"
)

var errNotShared = errors.New("that origin is not shared")

// Member is a server's part in its job's sharing.
type Member struct {
	spec     control.ShareSpec
	log      *slog.Logger
	meeting  meeting
	roster   *roster
	exchange *exchange
	window   *window
	// announced is the gossip address that it has left in the meeting. It belongs to the goroutine of run.
	announced string

	arriving     context.Context // ends when members that have not been heard of are no longer waited for
	stopArriving context.CancelFunc
	start        func()
	stop         context.CancelFunc
	stopped      chan struct{}
	lingering    sync.Once

	mu      sync.Mutex
	origins map[string]*Origin // those on offer, by path
	fault   error
	// latecomer says that a member had left before this one came.
	latecomer bool
}

// New makes a member. It touches neither the network nor the meeting until a mount is offered.
func New(spec control.ShareSpec, log *slog.Logger) *Member {
	m := &Member{
		spec: spec, log: log, meeting: meetingOf(string(spec.Dir), spec.Job), roster: newRoster(spec.Size),
		window: newWindow(), stopped: make(chan struct{}), origins: map[string]*Origin{},
	}
	m.exchange = newExchange(log, m.answer)
	m.arriving, m.stopArriving = context.WithTimeout(context.Background(), arrivalLimit)
	ctx, stop := context.WithCancel(context.Background())
	m.stop = stop
	m.start = sync.OnceFunc(func() { go m.run(ctx) })
	return m
}

func (m *Member) run(ctx context.Context) {
	defer close(m.stopped)
	defer m.stopArriving()
	key, err := m.meeting.enter(randomKey())
	if err != nil {
		m.fail(fmt.Errorf("%w. Name a directory that every node can write with --share-dir", err))
		return
	}
	// This may be the node's second run. A peer that is still in its first may then know less than this node has written since.
	if m.meeting.hadDeparture() {
		m.distrustOlderNews()
	}
	if m.spec.Rank == 0 {
		go m.meeting.sweep()
	}
	for key != nil {
		m.roster.forgetAll()
		key, err = m.attend(ctx, key)
	}
	if err != nil {
		m.fail(err)
	}
	m.meeting.leave(func(rank int, address string) bool { return address == m.announced || m.roster.givenUp(rank, address) })
}

// distrustOlderNews also covers the origins that are offered later.
func (m *Member) distrustOlderNews() {
	m.mu.Lock()
	m.latecomer = true
	offered := slices.Collect(maps.Values(m.origins))
	m.mu.Unlock()
	for _, o := range offered {
		o.mount.Distrust()
	}
}

func (m *Member) fail(cause error) {
	m.log.Warn("cannot share with the job's other nodes", "cause", cause)
	m.mu.Lock()
	defer m.mu.Unlock()
	m.fault = cause
}

func (m *Member) answer(key string) (fs.Answer, error) {
	origin, question, err := decodeKey(key)
	if err != nil {
		return fs.Answer{}, err
	}
	m.mu.Lock()
	shared := m.origins[origin]
	m.mu.Unlock()
	if shared == nil || !shared.covers(question.Path) {
		return fs.Answer{}, errNotShared
	}
	return shared.mount.Answer(question)
}

// linger waits for the peers to stop asking.
func (m *Member) linger() {
	deadline := time.Now().Add(lingerLimit)
	for m.roster.census().present > 1 {
		wait := min(lingerIdle-m.exchange.limits.idleFor(), time.Until(deadline))
		if wait <= 0 {
			return
		}
		time.Sleep(wait)
	}
}

func (m *Member) close() {
	m.stop()
	await.Closed(closeLimit, m.stopped)
}

// attend makes the node a member under one key, until ctx ends. It returns early, with the new key, if
// the meeting turns out to have another: the last member of an earlier run was just removing it.
func (m *Member) attend(ctx context.Context, key []byte) (newKey []byte, err error) {
	if err := m.exchange.useKey(key); err != nil {
		return nil, err
	}
	requests, err := m.exchange.listen(m.spec.Address)
	if err != nil {
		return nil, err
	}
	defer m.exchange.stopListening()
	g, err := startGossip(m.roster, m.spec.Rank, m.spec.Address, requests, key, m.log)
	if err != nil {
		return nil, err
	}
	defer g.leave()
	m.log.Info("sharing with the job's other nodes", "rank", m.spec.Rank, "requests", requests, "gossip", g.address())
	m.announced = g.address()
	m.announce()

	newKey = m.joinOthers(ctx, g, key)
	if newKey == nil {
		<-ctx.Done()
	}
	return newKey, nil
}

func (m *Member) announce() {
	if err := m.meeting.announce(m.spec.Rank, m.announced); err != nil {
		m.log.Debug("cannot leave this node's address", "cause", err)
	}
}

// joinOthers calls on the seeds until every rank is present. Once is not enough: members that start
// together can form groups that know nothing of each other. It returns the meeting's key if that has changed.
func (m *Member) joinOthers(ctx context.Context, g *gossip, key []byte) (newKey []byte) {
	pauses := backoff.ExponentialBackOff{InitialInterval: firstRejoin, Multiplier: backoff.DefaultMultiplier, MaxInterval: lastRejoin}
	for {
		seeds := m.meeting.seeds()
		if _, listed := seeds[m.spec.Rank]; !listed {
			m.announce()
		}
		delete(seeds, m.spec.Rank)
		g.callOn(seeds)
		if await.Closed(pauses.NextBackOff(), ctx.Done()) {
			return nil
		}
		if m.roster.census().present == m.spec.Size {
			return nil
		}
		current, err := m.meeting.enter(key)
		if err == nil && !bytes.Equal(current, key) {
			return current
		}
	}
}
