package share

import (
	"crypto/rand"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"strconv"
	"strings"
	"sync"

	"github.com/hashicorp/memberlist"
)

// gossip keeps a roster up to date. A member's name is "RANK/ADDRESS/RANDOM", with the address that
// it answers on. A rank's next member thus has another name, and need not wait for its
// predecessor to be declared dead.
type gossip struct{ list *memberlist.Memberlist }

func startGossip(r *roster, rank int, host, requests string, key []byte, log *slog.Logger) (*gossip, error) {
	config := memberlist.DefaultLANConfig()
	config.Name = fmt.Sprint(rank, "/", requests, "/", rand.Text()[:8])
	config.BindAddr, config.AdvertiseAddr = host, host
	config.BindPort, config.AdvertisePort = 0, 0
	config.SecretKey = derive(key, "gossip")
	config.GossipInterval = gossipInterval
	config.TCPTimeout = answerLimit
	config.Events = &events{roster: r, living: map[int][]seat{}}
	config.Logger = slog.NewLogLogger(log.Handler(), slog.LevelDebug)
	list, err := memberlist.Create(config)
	return &gossip{list}, err
}

func (g *gossip) address() string { return g.list.LocalNode().Address() }

// callOn joins a few of the seeds, without waiting: one that is stopped must not hold up the rest.
func (g *gossip) callOn(seeds map[int]string) {
	const most = 3
	addresses := slices.Collect(maps.Values(seeds)) // A map's order is random.
	for _, address := range addresses[:min(most, len(addresses))] {
		go func() { _, _ = g.list.Join([]string{address}) }()
	}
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
	newest := seat{Requests: left.Requests, Gossip: left.Gossip, Gone: true}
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
