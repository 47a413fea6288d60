package share

import (
	"context"
	"crypto/rand"
	"fmt"
	"log/slog"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/hashicorp/memberlist"
)

const (
	firstRejoin = 25 * time.Millisecond
	lastRejoin  = 30 * time.Second
	// leaveLimit is how long a member waits for the news of its leaving to go out.
	leaveLimit = 500 * time.Millisecond
)

// gossip keeps a roster up to date. A member's name is "RANK/ADDRESS/RANDOM", with the address that
// it answers on. A rank's next leader thus has another name, and need not wait for its
// predecessor to be declared dead.
type gossip struct {
	roster *roster
	rank   int
	list   *memberlist.Memberlist
}

func startGossip(r *roster, rank int, host, requests string, key []byte, log *slog.Logger) (*gossip, error) {
	g := &gossip{roster: r, rank: rank}
	config := memberlist.DefaultLANConfig()
	config.Name = fmt.Sprint(rank, "/", requests, "/", rand.Text()[:8])
	config.BindAddr, config.AdvertiseAddr = host, host
	config.BindPort, config.AdvertisePort = 0, 0
	config.SecretKey = derive(key, "gossip")
	config.GossipInterval = 100 * time.Millisecond
	config.TCPTimeout = answerLimit
	config.Events = &events{roster: r, living: map[int][]seat{}}
	config.Logger = slog.NewLogLogger(log.Handler(), slog.LevelDebug)
	var err error
	g.list, err = memberlist.Create(config)
	return g, err
}

func (g *gossip) address() string { return g.list.LocalNode().Address() }

// keepJoining calls on the seeds until every rank has been heard of. Once is not enough: members that
// start together can form groups that know nothing of each other.
func (g *gossip) keepJoining(ctx context.Context, m meeting, inherited []seat) {
	for pause := firstRejoin; ; pause = min(pause*3/2, lastRejoin) {
		for _, address := range g.contacts(m, inherited) {
			go func() { _, _ = g.list.Join([]string{address}) }() // One that is stopped must not hold up the rest.
		}
		select {
		case <-ctx.Done():
			return
		case <-time.After(pause):
		}
		seats, _ := g.roster.snapshot()
		if g.roster.census().met == len(seats) && g.list.NumMembers() > 1 {
			return
		}
	}
}

// contacts picks a few members to call on, from the meeting and from what an earlier leader knew.
func (g *gossip) contacts(m meeting, inherited []seat) (addresses []string) {
	const most = 3
	known := m.seeds()
	for rank, s := range inherited {
		if _, isSeed := known[rank]; !isSeed && s.Gossip != "" && !s.Gone {
			known[rank] = s.Gossip
		}
	}
	delete(known, g.rank)
	for _, address := range known { // A map's order is random.
		if len(addresses) < most {
			addresses = append(addresses, address)
		}
	}
	return addresses
}

func (g *gossip) leave() {
	_ = g.list.Leave(leaveLimit)
	_ = g.list.Shutdown()
}

// events enters memberlist's news in a roster. A rank is at the newest of its living members.
type events struct {
	roster *roster
	mu     sync.Mutex
	living map[int][]seat
}

func seatOf(node *memberlist.Node) (rank int, s seat, ok bool) {
	parts := strings.Split(node.Name, "/")
	rank, err := strconv.Atoi(parts[0])
	if err != nil || len(parts) != 3 {
		return 0, seat{}, false
	}
	return rank, seat{Requests: parts[1], Gossip: node.Address()}, true
}

func (e *events) NotifyJoin(node *memberlist.Node) {
	rank, joined, ok := seatOf(node)
	if !ok {
		return
	}
	e.mu.Lock()
	defer e.mu.Unlock()
	e.living[rank] = append(e.living[rank], joined)
	e.roster.set(rank, joined)
}

func (e *events) NotifyLeave(node *memberlist.Node) {
	rank, left, ok := seatOf(node)
	if !ok {
		return
	}
	e.mu.Lock()
	defer e.mu.Unlock()
	newest := seat{Requests: left.Requests, Gone: true}
	var rest []seat
	for _, s := range e.living[rank] {
		if s != left {
			rest = append(rest, s)
			newest = s
		}
	}
	e.living[rank] = rest
	e.roster.set(rank, newest)
}

func (*events) NotifyUpdate(*memberlist.Node) {}
