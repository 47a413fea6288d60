package control

import "time"

// TallySpec asks a mount to keep a [Usage].
type TallySpec struct {
	// DropsPages says that the origin's client fetches a file again at every open.
	DropsPages bool `json:"drops_pages,omitempty"`
}

// Usage is what a job asked of a mount. The summary's verdict and its advice are made from it.
type Usage struct {
	RoundTrip time.Duration // of one call to the origin
	Rate      float64       // of its link in bytes a second, or zero if too little was fetched to tell

	Serial Work  // what was asked one thing after another, and so made the job longer
	Bytes  int64 // all that the job would have read from the origin

	// Dirs are those with a large part of the uses or the changes, each after its parent.
	Dirs []DirUsage
	// Uncompiled are directories in which Python found no bytecode, and could not write any.
	Uncompiled []Path
}

// Work is some requests of programs.
type Work struct {
	Requests     int64
	Trips, Bytes int64         // what they would have cost without the mount
	Took         time.Duration // in the server
}

// Add counts other work too.
func (w *Work) Add(other Work) {
	w.Requests += other.Requests
	w.Trips += other.Trips
	w.Bytes += other.Bytes
	w.Took += other.Took
}

// DirUsage is about a directory and all that is below it.
type DirUsage struct {
	Path Path // from the mount's root, which is "."

	Uses, Changes Activity // uses are lookups and opens that a longer TTL would have spared
	Opens         int64    // of files that the job had not written

	Live bool // it changed during the job, or a program asked whether it may write there
	Made bool // the job made the directory itself
	// Unstageable says that the job did something there that --stage-out changes: it made a hard link,
	// moved a directory or a file between directories, or wrote into a file that other jobs may share.
	Unstageable bool
}

// Activity is some requests, and how long they took.
type Activity struct {
	Count int64
	Took  time.Duration
}

// Add counts other requests too.
func (a *Activity) Add(other Activity) {
	a.Count += other.Count
	a.Took += other.Took
}
