package control

// Status is one daemon's state. `stagefs status --json` prints it, so its keys are promised.
type Status struct {
	Daemon DaemonStatus  `json:"daemon"`
	Cache  CacheStatus   `json:"cache"`
	Mounts []MountStatus `json:"mounts"`
	Path   *PathStatus   `json:"path,omitempty"`
}

// DaemonStatus describes the process.
type DaemonStatus struct {
	PID         int    `json:"pid"`
	Version     string `json:"version"`
	Goroutines  int    `json:"goroutines"`
	Descriptors int    `json:"descriptors"`
}

// CacheStatus is the ledger.
type CacheStatus struct {
	Dir           Path   `json:"dir"`
	LimitBytes    int64  `json:"limit_bytes"`
	UsedBytes     int64  `json:"used_bytes"`
	ReservedBytes int64  `json:"reserved_bytes"` // charged for fills in progress
	ScratchBytes  int64  `json:"scratch_bytes"`  // promised to scratch mounts, outside the limit
	Files         int64  `json:"files"`
	Fills         int64  `json:"fills"` // chunks being fetched now
	Evictions     int64  `json:"evictions"`
	Fault         string `json:"fault,omitempty"` // why nothing can be cached just now
}

// The values of MountStatus.OriginState.
const (
	OriginUp   = "up"
	OriginDown = "down"
)

// MountStatus is one mount's state, and its counts since it was made.
type MountStatus struct {
	Point       Path   `json:"point"`
	Origin      Path   `json:"origin"`
	OriginState string `json:"origin_state"`
	OriginError string `json:"origin_error,omitempty"`
	ReadOnly    bool   `json:"read_only"`
	Passthrough bool   `json:"passthrough"`
	OpenFiles   int64  `json:"open_files"`

	// Reads that the kernel serves from its own memory never reach the daemon, and are not
	// counted. A passthrough open counts as a hit on the whole file.
	Opens        int64 `json:"opens"`
	HitBytes     int64 `json:"hit_bytes"`     // read from what was cached before the reader came
	MissBytes    int64 `json:"miss_bytes"`    // read from the origin, at once or by read-ahead
	BypassBytes  int64 `json:"bypass_bytes"`  // fetched and not kept, for want of room
	FetchedBytes int64 `json:"fetched_bytes"` // all that was read from the origin
	WrittenBytes int64 `json:"written_bytes"`

	Changes       int64 `json:"changes"`        // calls that changed the origin
	Rechecks      int64 `json:"rechecks"`       // origin calls that found nothing new; a longer TTL saves them
	EscapingLinks int64 `json:"escaping_links"` // symbolic links read that lead out of every origin
	Outages       int64 `json:"outages"`
	Takeovers     int64 `json:"takeovers"`

	SavesDiscarded int64    `json:"saves_discarded"`
	SaveErrors     []string `json:"save_errors,omitempty"` // the last few, each with its file and cause

	Scratch *ScratchStatus `json:"scratch,omitempty"`
}

// ScratchStatus is the space of a scratch mount.
type ScratchStatus struct {
	LimitBytes int64 `json:"limit_bytes"`
	UsedBytes  int64 `json:"used_bytes"`
	PeakBytes  int64 `json:"peak_bytes"`
	Refusals   int64 `json:"refusals"` // calls that got ENOSPC at the limit
}

// PathStatus is what is cached at and under one path.
type PathStatus struct {
	Path        Path  `json:"path"`
	CachedBytes int64 `json:"cached_bytes"`
	CachedFiles int64 `json:"cached_files"`
	PinnedBytes int64 `json:"pinned_bytes"`
}
