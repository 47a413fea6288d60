package fs

import "stagefs/fs/internal/peer"

// What the network side of sharing knows of a mount; see package peer.
type (
	Peers        = peer.Transport
	Question     = peer.Question
	QuestionKind = peer.QuestionKind
	Answer       = peer.Answer
	PeerStats    = peer.Stats
)

// These are package peer's.
const (
	AskData   = peer.AskData
	AskAttr   = peer.AskAttr
	MaxAnswer = peer.MaxAnswer
)

// Answer answers a peer's question. After an error the peer asks the origin.
func (m *Mount) Answer(q Question) (Answer, error) {
	if m.handler.waiter.Stopping() {
		return Answer{}, peer.ErrRefused
	}
	return m.answerer.Answer(q)
}

// PeerStats is zero for a mount without peers.
func (m *Mount) PeerStats() PeerStats { return m.peers.Stats() }
