package config

import (
	"cmp"
	"log/slog"
	"os"
	"strings"
	"time"

	"stagefs/internal/service/control"
)

const readOnlyTTL = time.Minute

// Settings holds every setting. Those that a command does not have keep their defaults.
type Settings struct {
	CacheDir  string        // absolute; symbolic links are not resolved
	CacheSize *control.Size // nil: half the space open to us
	MinFree   control.Size

	TTL           *time.Duration // nil: depends on whether the mount is read-only
	ReadOnly      bool
	Timeout       time.Duration // 0: none
	Atomic        []control.Path
	LocalLocks    bool
	AllowOther    bool
	NoPassthrough bool
	LogFile       string // absolute, or empty
	LogLevel      slog.Level

	Scratch     *control.Size // nil: none; zero: as much as the job takes
	SoftScratch bool          // it is a plain directory, whose size is not enforced
	Origins     []string      // each is ORIGIN[:ro|:static]
	StageIn     []string      // each is DIR or ARCHIVE=DIR
	NoNamespace bool
	Quiet       bool
	TraceDir    string // absolute; empty: no traces
	Share       Share

	// HomeIsAway says that the user's config file could not be looked for. Nothing else should wait for the home directory then.
	// It does not keep the tasks of a step apart.
	HomeIsAway bool `json:"-"`

	Warnings []string // about values that are valid, but probably slips
}

// Origin is an ORIGIN[:ro|:static] argument.
type Origin struct {
	Path     string
	ReadOnly bool
	Static   bool // each name is checked once in a job; always with ReadOnly
}

// ParseOrigin splits off a final ":ro", ":rw" or ":static". To name a directory whose own name
// ends like that, add a slash.
func ParseOrigin(argument string) Origin {
	if path, ok := strings.CutSuffix(argument, ":static"); ok {
		return Origin{Path: path, ReadOnly: true, Static: true}
	}
	if path, ok := strings.CutSuffix(argument, ":ro"); ok {
		return Origin{Path: path, ReadOnly: true}
	}
	return Origin{Path: strings.TrimSuffix(argument, ":rw")}
}

// String is the argument that ParseOrigin takes for o.
func (o Origin) String() string {
	switch {
	case o.Static:
		return o.Path + ":static"
	case o.ReadOnly:
		return o.Path + ":ro"
	case ParseOrigin(o.Path) != o:
		return o.Path + "/"
	default:
		return o.Path
	}
}

// Cache describes the cache to a keeper.
func (s Settings) Cache() control.CacheSpec {
	return control.CacheSpec{Dir: control.Path(s.CacheDir), Size: s.CacheSize, MinFree: s.MinFree}
}

// Mount describes a mount of origin on point to a keeper.
func (s Settings) Mount(origin Origin, point string) control.MountSpec {
	spec := control.MountSpec{
		Origin: control.Path(origin.Path), Point: control.Path(point),
		ReadOnly: s.ReadOnly || origin.ReadOnly, Timeout: s.Timeout, Atomic: s.Atomic,
		LocalLocks: s.LocalLocks, AllowOther: s.AllowOther, NoPassthrough: s.NoPassthrough,
		LogFile: control.Path(s.LogFile), LogLevel: s.LogLevel, Job: jobID(),
	}
	switch {
	case origin.Static: // --ttl is then meant for the job's other origins.
		spec.TTL = control.Forever
	case s.TTL != nil:
		spec.TTL = *s.TTL
	case spec.ReadOnly:
		spec.TTL = readOnlyTTL
	}
	return spec
}

func jobID() string { return cmp.Or(os.Getenv("SLURM_JOB_ID"), os.Getenv("PBS_JOBID")) }

// ScratchMount describes the scratch mount on point to a keeper. Scratch must be set.
func (s Settings) ScratchMount(point string) control.MountSpec {
	return control.MountSpec{
		Point: control.Path(point), Scratch: s.Scratch, SoftScratch: s.SoftScratch, AllowOther: s.AllowOther,
		Elastic: s.Scratch != nil && *s.Scratch == control.Size{},
		LogFile: control.Path(s.LogFile), LogLevel: s.LogLevel, Job: jobID(),
	}
}

// OutputsMount describes the mount on point that keeps room for a job's outputs. They are written
// straight to its directory, which is the upper layer of the overlay.
func (s Settings) OutputsMount(point string) control.MountSpec {
	return control.MountSpec{
		Point: control.Path(point), Scratch: &control.Size{}, SoftScratch: true, Elastic: true, Outputs: true,
		LogFile: control.Path(s.LogFile), LogLevel: s.LogLevel, Job: jobID(),
	}
}

// LowerMount describes the mount of dir on point that is the lower layer of the overlay.
func (s Settings) LowerMount(dir, point, mask string) control.MountSpec {
	return control.MountSpec{
		Origin: control.Path(dir), Point: control.Path(point), Mask: control.Path(mask),
		ReadOnly: true, TTL: readOnlyTTL, Timeout: s.Timeout, LocalLocks: true, NoPassthrough: true,
		LogFile: control.Path(s.LogFile), LogLevel: s.LogLevel, Job: jobID(),
	}
}
