package control

import (
	"crypto/sha256"
	"encoding/hex"
	"log/slog"
	"math"
	"time"

	"stagefs/internal/origin"
	"stagefs/internal/rpc"
)

// Forever is the TTL that never runs out.
const Forever = time.Duration(math.MaxInt64)

// Size is a number of bytes or a share of the cache disk. At most one field is set.
type Size struct {
	Bytes   int64   `json:"bytes,omitempty"`
	Percent float64 `json:"percent,omitempty"`
}

// CacheSpec is what a daemon is started with.
type CacheSpec struct {
	Dir     Path        `json:"dir"`            // absolute, with symbolic links resolved
	Address rpc.Address `json:"address"`        // worked out once, while Dir could still be reached
	Size    *Size       `json:"size,omitempty"` // nil: half the space open to us
	MinFree Size        `json:"min_free"`
	// OpenBytes is the space of which the default size is a share, once a daemon has measured it.
	OpenBytes int64 `json:"open_bytes,omitempty"`
	// Visit says that a command starts the daemon for one request. These limits then suit no mount.
	Visit bool `json:"visit,omitempty"`
}

// MountSpec describes one mount. It does not change while the mount lives.
type MountSpec struct {
	ID     string `json:"id"`               // random; names the mount's directory in the cache
	Origin Path   `json:"origin"`           // absolute, with symbolic links resolved
	Point  Path   `json:"point"`            // absolute; empty when another program made the mount
	Device string `json:"device,omitempty"` // "major:minor", as in mountinfo; empty when unknown

	Job  string    `json:"job,omitempty"` // the scheduler's id
	Made time.Time `json:"made,omitzero"`

	// OriginType and OriginInode (statfs's f_type, and the root's inode number) tell
	// a remounted origin from the empty directory that it was mounted on.
	OriginType  int64  `json:"origin_type"`
	OriginInode uint64 `json:"origin_inode"`

	// User is set when root mounts for someone else. Every origin call is made as that user.
	User *origin.Identity `json:"user,omitempty"`
	// AllowOther says that the kernel lets every user in, so the server has to check. Root's
	// own such mount acts as each caller. Any other admits its user and root alone.
	AllowOther bool `json:"allow_other,omitempty"`
	// OneUser says that programs use the mount from a user namespace that maps one user and one
	// group. They can see neither another group nor an ACL.
	OneUser bool `json:"one_user,omitempty"`
	// OwnIDs shows every file as the server's user's: a user namespace maps no other owner.
	OwnIDs bool `json:"own_ids,omitempty"`

	// Container is the first process of the PID namespace that another program made the mount in.
	// Requests carry that namespace's thread ids. It is zero if they are the server's own.
	Container int `json:"container,omitempty"`

	ReadOnly      bool          `json:"read_only,omitempty"`
	TTL           time.Duration `json:"ttl"`
	Timeout       time.Duration `json:"timeout,omitempty"`
	Atomic        []Path        `json:"atomic,omitempty"` // patterns for a file's own name
	LocalLocks    bool          `json:"local_locks,omitempty"`
	NoPassthrough bool          `json:"no_passthrough,omitempty"`
	// KeepPrevious keeps the file that a save replaces until the job's outcome is known.
	KeepPrevious bool `json:"keep_previous,omitempty"`

	// Trusted are directories, relative to Origin, whose metadata is trusted for a minute although TTL is zero.
	Trusted []Path `json:"trusted,omitempty"`

	// Mask, if set, makes a read-only mount the lower layer of an overlay. It is a directory on the
	// local disk. A path is missing from the mount once a file of its [MaskName] is there.
	Mask Path `json:"mask,omitempty"`

	// TraceFile, if set, has what an earlier start of the job read. With WriteTrace, this start
	// is recorded there, without the files that have a name in Input.
	TraceFile  Path   `json:"trace_file,omitempty"`
	WriteTrace bool   `json:"write_trace,omitempty"`
	Input      []Path `json:"input,omitempty"`

	// Tally, if set, has the mount keep track of how it is used.
	Tally *TallySpec `json:"tally,omitempty"`

	// Share, if set, makes a read-only origin one cache with those of the job's other nodes.
	Share *ShareSpec `json:"share,omitempty"`

	// Scratch, when set, makes this a scratch mount of that size over a private local Origin.
	Scratch *Size `json:"scratch,omitempty"`
	// SoftScratch says that the job writes to that Origin directly. The mount only keeps the room.
	SoftScratch bool `json:"soft_scratch,omitempty"`
	// Elastic says that a soft scratch has no size. The cache gives way to it as it grows.
	Elastic bool `json:"elastic,omitempty"`
	// Outputs says that an elastic scratch is the local layer of --stage-out, and no scratch to the user.
	Outputs bool `json:"outputs,omitempty"`

	LogFile  Path       `json:"log_file,omitempty"` // absolute; empty: stagefs.log in the cache directory
	LogLevel slog.Level `json:"log_level"`
}

// MaskName is the name of the file in MountSpec.Mask that hides a path. The path is clean, and
// relative to the origin, as in "logs/train.log".
func MaskName(relativePath string) string {
	sum := sha256.Sum256([]byte(relativePath))
	return hex.EncodeToString(sum[:16])
}
