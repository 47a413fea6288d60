package relay

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"stagefs/internal/rpc"
	"stagefs/internal/service/control"
	"stagefs/internal/service/mounts"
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
	roster *roster // the last that it was sent; nil until it is admitted
	vacant bool    // the connection has ended

	ignored  map[uint64]control.Notice // what it does not want, by inode number
	hushed   map[uint64]bool           // the files of which it need send nothing
	unhushed receipt                   // of the last call that took some of those back
}

// Handlers serve a member on a connection, if one turns out to be there.
func (h *Hub) Handlers(conn *rpc.Conn) []rpc.Handler {
	s := &seat{link: newLink(hubPatience), ignored: map[uint64]control.Notice{}, hushed: map[uint64]bool{}}
	s.link.connect(conn, nil)
	context.AfterFunc(conn.Context(), func() { h.vacate(s) })
	return []rpc.Handler{
		handle(h, s, tellState, h.takeStateLocked),
		handle(h, s, tellNotice, h.passOnLocked),
		handle(h, s, tellIgnore, h.ignoreLocked),
		handle(h, s, tellLook, h.lookLocked),
		handle(h, s, sayGoodbye, h.dismissLocked),
	}
}

// handle acts on a member's calls in order, and answers each once its receipts have been waited for.
func handle[Request any](h *Hub, s *seat, method rpc.Method[Request, rpc.Empty], actLocked func(*seat, Request) []receipt) rpc.Handler {
	return method.HandleInOrder(func(request Request, r rpc.Responder[rpc.Empty]) {
		var receipts []receipt
		h.mu.Lock()
		// One without a seat has left, or its mount's next server has taken its place.
		if s.roster == nil || slices.Contains(h.seats, s) {
			receipts = actLocked(s, request)
		}
		h.mu.Unlock()
		go func() {
			for _, receipt := range receipts {
				receipt.wait()
			}
			r.Reply(rpc.Empty{})
		}()
	})
}

func (h *Hub) vacate(s *seat) {
	s.link.disconnect()
	h.mu.Lock()
	defer h.mu.Unlock()
	if !slices.Contains(h.seats, s) {
		return
	}
	s.vacant = true
	h.sendRostersLocked(nil)
	time.AfterFunc(takeoverGrace, func() {
		h.mu.Lock()
		defer h.mu.Unlock()
		if slices.Contains(h.seats, s) {
			h.dismissLocked(s, rpc.Empty{})
		}
	})
}

func (h *Hub) takeStateLocked(from *seat, now state) []receipt {
	from.state = now
	if from.roster != nil {
		return nil
	}
	return h.admitLocked(from)
}

func (h *Hub) admitLocked(newcomer *seat) []receipt {
	id := newcomer.state.Report.ID
	h.seats = slices.DeleteFunc(h.seats, func(s *seat) bool { return s.state.Report.ID == id })
	h.seats = append(h.seats, newcomer)
	receipts := h.sendRostersLocked(newcomer)

	since := time.Now()
	if newcomer.state.Missed { // It has been serving, and may have looked at anything.
		since = since.Add(-regroupLimit)
	}
	for _, s := range h.seats {
		if len(s.hushed) > 0 && overlap(s.state.Origin, newcomer.state.Origin) {
			receipts = append(receipts, s.unhush(look{Inodes: slices.Collect(maps.Keys(s.hushed)), Since: since}))
		}
	}
	for sender, notices := range h.history {
		if sender == id || !newcomer.state.Missed {
			continue
		}
		for notice := range notices {
			if notice, concerned := narrow(notice, newcomer.state.Origin); concerned {
				newcomer.link.postNotice(notice)
			}
		}
	}
	return receipts
}

func (h *Hub) dismissLocked(leaver *seat, _ rpc.Empty) []receipt {
	h.seats = slices.DeleteFunc(h.seats, func(s *seat) bool { return s == leaver })
	id := leaver.state.Report.ID
	for notice := range h.history[id] {
		h.rememberLocked("", notice)
	}
	delete(h.history, id)
	h.sendRostersLocked(nil)
	return nil
}

func (h *Hub) rememberLocked(sender string, notice control.Notice) {
	if h.history == nil {
		h.history = map[string]backlog{}
	}
	if h.history[sender] == nil {
		h.history[sender] = backlog{}
	}
	h.history[sender].add(notice)
}

func (h *Hub) passOnLocked(from *seat, notice control.Notice) (receipts []receipt) {
	h.rememberLocked(from.state.Report.ID, notice)
	isIgnored := false
	for _, s := range h.seats {
		notice, concerned := narrow(notice, s.state.Origin)
		switch {
		case s == from || !concerned:
		case s.ignored[notice.Ino] == notice:
			isIgnored = true
		default:
			receipts = append(receipts, s.link.postNotice(notice))
		}
	}
	if isIgnored && len(receipts) == 0 && from.link.offer(newCall(hush, notice)) {
		from.hushed[notice.Ino] = true
	}
	return receipts
}

func (h *Hub) ignoreLocked(from *seat, notice control.Notice) []receipt {
	from.ignored[notice.Ino] = notice
	return nil
}

func (h *Hub) lookLocked(from *seat, l look) (receipts []receipt) {
	for _, inode := range l.Inodes {
		delete(from.ignored, inode)
	}
	for _, s := range h.seats {
		if s != from {
			receipts = append(receipts, s.unhush(l))
		}
	}
	return receipts
}

// unhush returns the receipt of an earlier call if there is nothing new to say, since another
// member's look at the same file may still be on its way.
func (s *seat) unhush(l look) receipt {
	var hushed []uint64
	for _, inode := range l.Inodes {
		if s.hushed[inode] {
			hushed = append(hushed, inode)
			delete(s.hushed, inode)
		}
	}
	if len(hushed) > 0 {
		s.unhushed = s.link.retract(newCall(unhush, look{Inodes: hushed, Since: l.Since}))
	}
	return s.unhushed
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
		sent := s.link.postLatest(newCall(tellRoster, now))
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
