package control

// Status is one cache's state. `stagefs status --json` prints it, so its keys are promised.
type Status struct {
	Daemon DaemonStatus  `json:"daemon"`
	Cache  CacheStatus   `json:"cache"`
	Mounts []MountStatus `json:"mounts"`
	Path   *PathStatus   `json:"path,omitempty"`
	// Origins is what is cached of each origin. It is filled in only while nothing is mounted.
	Origins []PathStatus `json:"origins,omitempty"`
	Trees   []TreeStatus `json:"trees,omitempty"`
}

// DaemonStatus describes the process. PID is zero if there is none.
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

	Job       string `json:"job,omitempty"`        // the scheduler's id
	KeeperPID int    `json:"keeper_pid,omitempty"` // under run, the process of run itself
	ServerPID int    `json:"server_pid"`
	// ServerGoroutines counts those of the whole process, which may have other mounts.
	ServerGoroutines int `json:"server_goroutines"`
	// Silent says that the server did not answer, so these are the last figures that it reported.
	Silent bool `json:"server_silent,omitempty"`

	// Reads that the kernel serves from its own memory never reach the server, and are not
	// counted. A passthrough open counts as a hit on the whole file.
	Opens        int64 `json:"opens"`
	HitBytes     int64 `json:"hit_bytes"`     // read from what was cached before the reader came
	MissBytes    int64 `json:"miss_bytes"`    // read from the origin, at once or by read-ahead
	BypassBytes  int64 `json:"bypass_bytes"`  // fetched and not kept, for want of room
	FetchedBytes int64 `json:"fetched_bytes"` // all that was read from the origin
	WrittenBytes int64 `json:"written_bytes"`

	Changes       int64 `json:"changes"`        // calls that changed the origin
	Rechecks      int64 `json:"rechecks"`       // checks of attributes that found nothing new
	EscapingLinks int64 `json:"escaping_links"` // symbolic links read that lead out of every origin
	Outages       int64 `json:"outages"`
	Takeovers     int64 `json:"takeovers"`

	WaitedSeconds float64 `json:"waited_seconds"`         // for which some program was waiting for the origin
	LinkTargets   []Path  `json:"link_targets,omitempty"` // the first few places that EscapingLinks led to

	SavesDiscarded int64    `json:"saves_discarded"`
	SaveErrors     []string `json:"save_errors,omitempty"` // the last few, each with its file and cause

	StaleAnswers int64      `json:"stale_answers"`          // given past the TTL, because the origin was down
	LostWrites   int64      `json:"lost_writes"`            // errors that came after the write had returned
	WriteErrors  []string   `json:"write_errors,omitempty"` // the last few of those, each with its file and cause
	DamagedFiles int64      `json:"damaged_files"`          // files that have lost data, of which no call but close has told
	Kept         []KeptFile `json:"kept,omitempty"`

	Scratch *ScratchStatus `json:"scratch,omitempty"`
	Share   *ShareStatus   `json:"share,omitempty"`
	// Usage is only in the last figures of a mount that was asked for it, and that had one server throughout.
	Usage *Usage `json:"-"`
}

// KeptFile is a file that a save replaced, and that stays because the save may have been cut short.
type KeptFile struct {
	Path     Path `json:"path"`
	Previous Path `json:"previous"`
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

// Add counts a cached file, or the files of a tree.
func (s *PathStatus) Add(files, bytes int64, pinned bool) {
	s.CachedFiles += files
	s.CachedBytes += bytes
	if pinned {
		s.PinnedBytes += bytes
	}
}
