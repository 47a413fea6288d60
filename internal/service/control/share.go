package control

// ShareSpec says how a server finds the other nodes of its job.
type ShareSpec struct {
	Job     string `json:"job"` // the same on all of them, and for no other job of this user
	Rank    int    `json:"rank"`
	Size    int    `json:"size"`
	Dir     Path   `json:"dir"`     // holds the jobs' meetings
	Address string `json:"address"` // the local IP address to listen on

	// Only is set if the origin is a single file. It is that file's name in the mounted directory.
	Only Path `json:"only,omitempty"`
}

// ShareStatus is how a mount's sharing has gone since its server started.
type ShareStatus struct {
	Rank          int    `json:"rank"`
	Size          int    `json:"size"`
	PeersMet      int    `json:"peers_met"`
	PeersLost     int    `json:"peers_lost"` // failed to answer at some time
	ReceivedBytes int64  `json:"received_bytes"`
	ServedBytes   int64  `json:"served_bytes"`
	Fault         string `json:"fault,omitempty"` // why this node cannot take part
}
