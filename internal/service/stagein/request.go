package stagein

import (
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"time"

	"stagefs/internal/origin"
	"stagefs/internal/service/control"
	"stagefs/internal/sys/copying"
)

// ErrNoRoom means that the tree does not fit the cache.
var ErrNoRoom = errors.New("it does not fit the cache")

// Form is how a job is shown a tree. Each form has trees of its own.
type Form int

const (
	// InPlace is a read-only bind at Request.At.
	InPlace Form = iota
	// Elsewhere is a read-only bind at another path. Relative links that leave the tree are made absolute.
	Elsewhere
	// Linked is Elsewhere by a symbolic link, which cannot be read-only. So nothing in the tree has a write bit.
	Linked
)

// Request asks for a tree. Its paths are absolute, with symbolic links resolved.
type Request struct {
	Source string // a directory or an archive
	At     string // the directory that the tree stands for; for a directory it is Source
	Form   Form
	// Through, if set, is another way to Source, such as a shared mount. File data is read from there.
	Through string

	Cache   control.CacheSpec
	User    *origin.Identity // set when root stages for someone else, who then owns the files
	Timeout time.Duration    // for a silent origin; zero waits for ever
	// Show, if set, is called twice a second from another goroutine, and never after Stage has returned.
	Show func(copying.Progress)
}

// key is the same for requests that can use each other's trees.
func (r Request) key() string {
	hash := sha256.New()
	fmt.Fprintf(hash, "%q %d", r.Source, r.Form)
	if r.Form != InPlace {
		fmt.Fprintf(hash, " %q", r.At)
	}
	if r.User != nil {
		fmt.Fprintf(hash, " %d", r.User.UID)
	}
	// The files get this group, and the rights that they show depend on it.
	fmt.Fprintf(hash, " :%d", r.reader().GID)
	return hex.EncodeToString(hash.Sum(nil)[:16])
}

// reader is the user who reads the source, and owns the tree.
func (r Request) reader() *origin.Identity { return cmp.Or(r.User, origin.Self()) }
