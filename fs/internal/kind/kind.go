// Package kind decides, once, what kind of mount a configuration asks for and what follows from it.
package kind

// Kind is one of the three kinds of mount.
type Kind uint8

const (
	// Cached is the usual mount of an origin.
	Cached Kind = iota
	// NoOpen is a cached mount whose files never change, as far as its one user is concerned. The
	// kernel opens and closes them without telling us, so a warm read costs no request at all.
	NoOpen
	// Scratch is a job's private directory on the local disk, with a limit on its size.
	Scratch
)

// Request is the part of a mount's configuration that decides its kind.
type Request struct {
	Scratch, ReadOnly, TTLForever, AllowOther bool
	LocalLocks, NoPassthrough, Root           bool
}

// Policy is how a mount behaves.
type Policy struct {
	Kind Kind
	// OriginLocks says that file locks are taken on the origin, and not in the kernel alone.
	OriginLocks bool
	// Passthrough says that the kernel may read whole copies straight from the cache disk.
	Passthrough bool
}

// Decide gives the policy to ask the kernel for.
func Decide(r Request) Policy {
	switch {
	case r.Scratch:
		return Policy{Kind: Scratch, OriginLocks: !r.LocalLocks}
	case r.ReadOnly && r.TTLForever && !r.AllowOther:
		// Without RELEASE, a lock on the origin would never be dropped.
		return Policy{Kind: NoOpen}
	}
	return Policy{Kind: Cached, OriginLocks: !r.LocalLocks, Passthrough: r.Root && !r.NoPassthrough}
}

// Granted is what is left of the policy on a kernel with those abilities.
func (p Policy) Granted(noOpen, passthrough bool) Policy {
	if p.Kind == NoOpen && !noOpen {
		p.Kind = Cached
	}
	p.Passthrough = p.Passthrough && passthrough
	return p
}

// CachesData reports whether files are copied to the cache disk.
func (p Policy) CachesData() bool { return p.Kind != Scratch }

// Shared reports whether anyone but this mount can see or change its files. If not, the kernel's
// pages and sizes are always right, and there is nobody to tell of a change.
func (p Policy) Shared() bool { return p.Kind != Scratch }

// ImplicitOpens reports whether a file may be open without our knowing.
func (p Policy) ImplicitOpens() bool { return p.Kind == NoOpen }

// ForgetsNodes reports whether idle nodes may be dropped. A scratch's nodes are its accounts.
func (p Policy) ForgetsNodes() bool { return p.Kind != Scratch }

// ReportsErrorsLate reports whether a write's error may come only at its close or sync. A scratch's
// comes at once, so it needs no FLUSH, and a writer's descriptor can be opened again by a later server.
func (p Policy) ReportsErrorsLate() bool { return p.Kind != Scratch }
