package share

import (
	"context"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"syscall"
	"time"

	"stagefs/internal/base/peercred"
)

// maxElections bounds the tries in a row at which a node had neither room for a leader nor a leader.
const maxElections = 100

// takePart leads the node or follows its leader, until ctx ends. The leader is whoever binds an
// abstract socket, whose name only the job can work out.
func (m *Member) takePart(ctx context.Context, key []byte) error {
	secret := derive(key, fmt.Sprint("leader of ", m.spec.Rank))
	address := &net.UnixAddr{Net: "unix", Name: "@stagefs/share/" + hex.EncodeToString(secret[:16])}
	for failures := 0; ctx.Err() == nil; {
		followers, err := net.ListenUnix("unix", address)
		if err == nil {
			return m.lead(ctx, key, followers)
		}
		if !errors.Is(err, syscall.EADDRINUSE) {
			return err
		}
		err = m.follow(ctx, address)
		if err == nil {
			failures = 0
			continue
		}
		failures++
		if failures == maxElections {
			return fmt.Errorf("cannot reach this node's member: %w", err)
		}
		time.Sleep(10 * time.Millisecond) // A leader has bound the name and does not listen yet, or is dying.
	}
	return nil
}

// lead is the node's member until ctx ends.
func (m *Member) lead(ctx context.Context, key []byte, followers *net.UnixListener) error {
	defer func() { _ = followers.Close() }()
	inherited, _ := m.roster.snapshot()
	requests, err := m.exchange.listen(m.spec.Address)
	if err != nil {
		return err
	}
	defer m.exchange.stopListening()
	g, err := startGossip(m.roster, m.spec.Rank, m.spec.Address, requests, key, m.log)
	if err != nil {
		return err
	}
	m.leading.Store(true)
	m.log.Info("sharing with the job's other nodes", "rank", m.spec.Rank, "requests", requests, "gossip", g.address())
	if err := m.meeting.announce(m.spec.Rank, g.address()); err != nil {
		m.log.Debug("cannot leave this node's address", "cause", err)
	}
	go g.keepJoining(ctx, m.meeting, inherited)
	left := make(chan struct{})
	go m.acceptFollowers(followers, left)
	if m.spec.Rank == 0 {
		go m.meeting.sweep()
	}
	<-ctx.Done()

	c := m.roster.census()
	m.meeting.leave(m.spec.Rank, c.met == m.spec.Size || c.present <= 1)
	g.leave()
	_ = followers.Close() // The name has to be free by the time that the followers notice.
	close(left)
	return nil
}

func (m *Member) acceptFollowers(followers *net.UnixListener, left <-chan struct{}) {
	for {
		conn, err := followers.AcceptUnix()
		if err != nil {
			return
		}
		go m.inform(conn, left)
	}
}

// inform sends a follower the roster whenever it has changed.
func (m *Member) inform(follower *net.UnixConn, left <-chan struct{}) {
	defer func() { _ = follower.Close() }()
	if !peercred.IsOwnUser(follower) {
		return
	}
	for encoder := json.NewEncoder(follower); ; {
		seats, changed := m.roster.snapshot()
		if encoder.Encode(seats) != nil {
			return
		}
		select {
		case <-changed:
		case <-left:
			return
		}
	}
}

// follow copies the leader's roster until the leader or ctx ends.
func (m *Member) follow(ctx context.Context, address *net.UnixAddr) error {
	leader, err := net.DialUnix("unix", nil, address)
	if err != nil {
		return err
	}
	defer func() { _ = leader.Close() }()
	if !peercred.IsOwnUser(leader) {
		return errors.New("another user has its socket")
	}
	defer context.AfterFunc(ctx, func() { _ = leader.Close() })()
	decoder := json.NewDecoder(leader)
	for informed := false; ; informed = true {
		var seats []seat
		err := decoder.Decode(&seats)
		if err != nil && informed {
			return nil
		}
		if err != nil {
			return err
		}
		for rank, s := range seats {
			m.roster.set(rank, s)
		}
	}
}
