// Package kind decides, once, what kind of mount a configuration asks for and what follows from it.
package kind

// Request is the part of a mount's configuration that decides its kind.
type Request struct {
	Scratch, ReadOnly, TTLForever   bool
	LocalLocks, NoPassthrough, Root bool
}

// Policy is how a mount behaves.
type Policy struct {
	// OriginLocks says that file locks are taken on the origin, and not in the kernel alone.
	OriginLocks bool
	// Passthrough says that the kernel may read whole copies straight from the cache disk. It cannot
	// take a handle out of passthrough again, so this is only for files that are taken never to change.
	Passthrough bool

	scratch bool // a job's private directory on the local disk, and not an origin
}

// Decide gives the policy to ask the kernel for.
func Decide(r Request) Policy {
	neverChanges := r.ReadOnly && r.TTLForever && !r.Scratch
	return Policy{OriginLocks: !r.LocalLocks, Passthrough: neverChanges && r.Root && !r.NoPassthrough, scratch: r.Scratch}
}

// CachesData reports whether files are copied to the cache disk.
func (p Policy) CachesData() bool { return !p.scratch }

// Shared reports whether anyone but this mount can see or change its files. If not, the kernel's
// pages and sizes are always right, and there is nobody to tell of a change.
func (p Policy) Shared() bool { return !p.scratch }

// ForgetsNodes reports whether idle nodes may be dropped. A scratch's nodes are its accounts.
func (p Policy) ForgetsNodes() bool { return !p.scratch }

// ReportsErrorsLate reports whether a write's error may come only at its close or sync. A scratch's
// comes at once, so it needs no FLUSH, and a writer's descriptor can be opened again by a later server.
func (p Policy) ReportsErrorsLate() bool { return !p.scratch }
