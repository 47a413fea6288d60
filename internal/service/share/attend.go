package share

import (
	"bytes"
	"context"

	"stagefs/internal/sys/await"

	"github.com/cenkalti/backoff/v5"
)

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
