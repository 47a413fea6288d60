package report

import (
	"fmt"

	"stagefs/internal/service/control"
)

// ShareTrouble says once why a job that was to share between its nodes did not.
func ShareTrouble(outcomes []Outcome) []string {
	for _, o := range outcomes {
		if o.Share != nil && o.Share.Fault != "" {
			return []string{"nothing was shared between nodes: " + PrintableMessage(o.Share.Fault)}
		}
	}
	return nil
}

// shareLines is a mount's part of the summary.
func (o Outcome) shareLines() []string {
	if o.Share == nil || o.Share.PeersMet == 0 {
		return nil
	}
	return []string{shareTraffic(*o.Share) + ", " + Count(int64(o.Share.PeersLost), "peer") + " lost"}
}

func shareTraffic(s control.ShareStatus) string {
	return fmt.Sprintf("%s from peers, %s served to them", Size(s.ReceivedBytes), Size(s.ServedBytes))
}

func (p *page) share(s *control.ShareStatus) {
	switch {
	case s == nil:
	case s.Fault != "":
		p.row("peers", "none: "+PrintableMessage(s.Fault))
	default:
		p.row("peers", fmt.Sprintf("%d of %d met", s.PeersMet, s.Size-1), fmt.Sprint(s.PeersLost, " lost"))
		p.row("shared", shareTraffic(*s))
	}
}

func (s series) share(status *control.ShareStatus) {
	if status == nil {
		return
	}
	s.add("share_received_bytes_total", "Bytes of files that came from the job's other nodes.", status.ReceivedBytes)
	s.add("share_served_bytes_total", "Bytes of files that were given to the job's other nodes.", status.ServedBytes)
	s.add("share_peers_met", "Other nodes of the job that have been heard of.", int64(status.PeersMet))
	s.add("share_peers_lost", "Other nodes of the job that have failed to answer at some time.", int64(status.PeersLost))
}
