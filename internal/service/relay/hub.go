package relay

import (
	"net"
	"slices"
	"sync"
	"time"

	"stagefs/fs"
	"stagefs/internal/service/control"
	"stagefs/internal/service/mounts"
)

const (
	// hubPatience is how long the hub waits for a member, once.
	hubPatience = time.Second
	// takeoverGrace is how long a mount whose server has died still counts as a neighbour. The
	// others go on sending their notices meanwhile, so its next server finds them in the history.
	takeoverGrace = 30 * time.Second
)

// Hub is the daemon's side. The zero value is ready to use.
type Hub struct {
	mu    sync.Mutex
	seats []*seat
	// history is the notices that the hub has passed on, by the id of the mount that sent them.
	// Those of mounts that have left are under the empty id.
	history map[string]backlog
}

// seat is one connection of a member. Hub.mu guards all but the link.
type seat struct {
	link   *link
	state  state
	roster *roster // the last that it was sent
	vacant bool    // the connection has ended
}

// Serve talks to one member until the connection ends.
func (h *Hub) Serve(socket net.Conn) {
	s := &seat{link: newLink(hubPatience)}
	s.link.connect(socket, nil)
	s.link.read(socket, func(f frame) {
		receipts := h.act(s, f)
		if len(receipts) == 0 {
			s.link.acknowledge(f)
			return
		}
		go func() {
			for _, r := range receipts {
				r.wait()
			}
			s.link.acknowledge(f)
		}()
	})
	h.mu.Lock()
	defer h.mu.Unlock()
	s.vacant = true
	h.sendRostersLocked(nil)
	time.AfterFunc(takeoverGrace, func() { h.act(s, frame{Goodbye: true}) })
}

// act applies a member's frame. The frame is acknowledged once the receipts have been waited for.
func (h *Hub) act(from *seat, f frame) []receipt {
	h.mu.Lock()
	defer h.mu.Unlock()
	seated := slices.Contains(h.seats, from)
	isNew := from.roster == nil
	switch {
	case f.State != nil && isNew:
		from.state = *f.State
		return h.admitLocked(from)
	case !seated: // It has left, or its mount's next server has taken its place.
	case f.State != nil:
		from.state = *f.State
	case f.Notice != nil:
		return h.passOnLocked(from, *f.Notice)
	case f.Goodbye:
		h.dismissLocked(from)
	}
	return nil
}

func (h *Hub) admitLocked(newcomer *seat) []receipt {
	id := newcomer.state.Report.ID
	h.seats = slices.DeleteFunc(h.seats, func(s *seat) bool { return s.state.Report.ID == id })
	h.seats = append(h.seats, newcomer)
	receipts := h.sendRostersLocked(newcomer)
	for sender, notices := range h.history {
		if sender == id || !newcomer.state.Missed {
			continue
		}
		for notice := range notices {
			newcomer.tell(notice)
		}
	}
	return receipts
}

func (h *Hub) dismissLocked(leaver *seat) {
	h.seats = slices.DeleteFunc(h.seats, func(s *seat) bool { return s == leaver })
	id := leaver.state.Report.ID
	for notice := range h.history[id] {
		h.rememberLocked("", notice)
	}
	delete(h.history, id)
	h.sendRostersLocked(nil)
}

func (h *Hub) rememberLocked(sender string, notice fs.Notice) {
	if h.history == nil {
		h.history = map[string]backlog{}
	}
	if h.history[sender] == nil {
		h.history[sender] = backlog{}
	}
	h.history[sender].add(notice)
}

func (h *Hub) passOnLocked(from *seat, notice fs.Notice) (receipts []receipt) {
	h.rememberLocked(from.state.Report.ID, notice)
	for _, s := range h.seats {
		if s != from {
			receipts = append(receipts, s.tell(notice))
		}
	}
	return receipts
}

func (s *seat) tell(notice fs.Notice) receipt {
	notice, concerned := narrow(notice, s.state.Origin)
	if !concerned || s.vacant {
		return receipt{}
	}
	return s.link.post(frame{Notice: &notice})
}

// sendRostersLocked tells each member whose roster has changed. It returns the receipts of those
// that must know of a new origin before the newcomer's mount is used.
func (h *Hub) sendRostersLocked(newcomer *seat) (receipts []receipt) {
	for _, s := range h.seats {
		now := h.rosterLocked(s)
		first := s.roster == nil
		newOrigins := first || !slices.Equal(now.Origins, s.roster.Origins)
		if !newOrigins && now.Alone == s.roster.Alone {
			continue
		}
		s.roster = &now
		sent := s.link.post(frame{Roster: &now})
		if newOrigins && s != newcomer {
			receipts = append(receipts, sent)
		}
	}
	return receipts
}

func (h *Hub) rosterLocked(of *seat) roster {
	r := roster{Alone: true}
	for _, s := range h.seats {
		if s == of {
			continue
		}
		r.Alone = r.Alone && s.vacant
		if overlap(s.state.Origin, of.state.Origin) && !slices.Contains(r.Origins, s.state.Origin) {
			r.Origins = append(r.Origins, s.state.Origin)
		}
	}
	slices.Sort(r.Origins)
	return r
}

func overlap(a, b string) bool {
	return a != "" && b != "" && (mounts.Within(a, b) || mounts.Within(b, a))
}

// Reports gives the last figures of each connected member. Those of a running server are at most
// a second old.
func (h *Hub) Reports() (reports []control.Report) {
	h.mu.Lock()
	defer h.mu.Unlock()
	for _, s := range h.seats {
		if !s.vacant {
			reports = append(reports, s.state.Report)
		}
	}
	return reports
}
