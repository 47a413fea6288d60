package share

import (
	"context"
	"errors"
	"path/filepath"
	"time"

	"stagefs/fs"
	"stagefs/internal/service/control"
)

// Origin is one shared origin of a member. It is the mount's [fs.Peers].
type Origin struct {
	member *Member
	path   string // as the job named it
	only   string // for an origin that is one file, its name in the mounted directory
	mount  *fs.Mount
}

// Origin returns the peers for the directory at an absolute path. If only is not empty, nothing but
// the file of that name is shared.
func (m *Member) Origin(directory, only string) *Origin {
	return &Origin{member: m, path: filepath.Join(directory, only), only: only}
}

func (o *Origin) covers(path string) bool { return o.only == "" || path == o.only }

// Offer lets peers ask the origin's mount, until Withdraw.
func (o *Origin) Offer(mount *fs.Mount) {
	m := o.member
	m.mu.Lock()
	o.mount = mount
	m.origins[o.path] = o
	latecomer := m.latecomer
	m.mu.Unlock()
	if latecomer {
		mount.Distrust()
	}
	m.start()
}

// Withdraw waits briefly for peers that are still asking. With its last origin, the member leaves.
func (o *Origin) Withdraw() {
	m := o.member
	m.lingering.Do(m.linger)
	m.mu.Lock()
	delete(m.origins, o.path)
	last := len(m.origins) == 0
	m.mu.Unlock()
	if last {
		m.close()
	}
}

// Ask implements [fs.Peers].
func (o *Origin) Ask(q fs.Question) fs.Answer {
	asked := time.Now()
	answer := o.askOwner(q)
	if q.Kind == fs.AskData {
		o.member.window.adjust(time.Since(asked))
	}
	return answer
}

func (o *Origin) askOwner(q fs.Question) fs.Answer {
	if !o.covers(q.Path) {
		return fs.Answer{}
	}
	m := o.member
	owner := m.roster.owner(placeOf(o.path, q.Path, q.Offset))
	if owner < 0 || owner == m.spec.Rank {
		return fs.Answer{}
	}
	address := m.roster.address(m.arriving, owner)
	if address == "" {
		return fs.Answer{}
	}
	asked := time.Now()
	answer, reached := m.exchange.ask(address, encodeKey(o.path, q))
	if answer.Bytes != nil {
		m.roster.answered(owner)
	}
	if reached {
		return answer
	}
	// One late answer among others does not send all of a member's part to the origin.
	newlyLost := m.roster.skip(owner, address, asked.Add(answerLimit/2))
	if newlyLost {
		m.log.Warn("a node does not answer, so its part is read from the origin", "rank", owner, "address", address)
	}
	return fs.Answer{}
}

// HasOwner implements [fs.Peers].
func (o *Origin) HasOwner(path string, offset int64) bool {
	m := o.member
	owner := m.roster.owner(placeOf(o.path, path, offset))
	return o.covers(path) && owner >= 0 && owner != m.spec.Rank && m.roster.mayAsk(owner, m.arriving.Err() == nil)
}

// Position implements [fs.Peers].
func (o *Origin) Position() float64 { return float64(o.member.spec.Rank) / float64(o.member.spec.Size) }

// Window implements [fs.Peers].
func (o *Origin) Window() int { return o.member.window.chunks() }

// Status joins the mount's figures to the member's.
func (o *Origin) Status(stats fs.PeerStats) *control.ShareStatus {
	m := o.member
	c := m.roster.census()
	status := &control.ShareStatus{
		Rank: m.spec.Rank, Size: m.spec.Size, PeersMet: max(0, c.met-1), PeersLost: c.lost,
		ReceivedBytes: stats.Received, ServedBytes: stats.Served,
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	switch {
	case m.fault != nil:
		status.Fault = m.fault.Error()
	case status.PeersMet == 0 && errors.Is(m.arriving.Err(), context.DeadlineExceeded):
		status.Fault = "no other node has been met. All must see the same --share-dir, and reach each other on --share-interface"
	}
	return status
}
