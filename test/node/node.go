package node

import (
	"os"
	"path/filepath"
	"time"
)

// Sizes.
const (
	KiB = 1 << 10
	MiB = 1 << 20
)

// Two plain users that every Debian has: bin and daemon. Each one's group has the same number.
const (
	User      = 2
	OtherUser = 1
)

// Node is a set of paths and the user who acts on them. A test may change the paths.
type Node struct {
	Root    string // holds the rest
	Backing string // the truth; a change here is one made by another node
	Origin  string // Backing, over the simulated network
	Disk    string // the local disk: a plain directory until LoopDisk
	Cache   string // on Disk, and not made yet
	Mnt     string // an empty directory

	t      T
	uid    int
	files  *files
	origin *slowstore
	disk   *loopDisk
}

// New makes a node in the sandbox of Run or Program, which have made one already. Its origin is
// running, with no delay. HOME and STAGEFS_CACHE_DIR point into the newest node.
func New(t T) *Node {
	t.Helper()
	n := newNode(t, "", &files{sums: map[string]uint32{}})
	reports := n.UserDir("races")
	n.Must(os.Chmod(reports, 0o777))
	n.Must(os.Setenv("GORACE", raceOptions+" log_path="+filepath.Join(reports, "race")))
	n.Must(os.Setenv("HOME", n.UserDir("home")))
	n.Must(os.Setenv("STAGEFS_CACHE_DIR", n.Cache))
	return n
}

// Neighbour is another node of the cluster: the same Backing behind its own origin, disk and mount.
func (n *Node) Neighbour() *Node {
	n.t.Helper()
	return newNode(n.t, n.Backing, n.files)
}

func newNode(t T, backing string, files *files) *Node {
	t.Helper()
	n := &Node{t: t, Backing: backing, files: files, origin: &slowstore{}, disk: &loopDisk{}}
	if !inside() {
		t.Fatalf("a node lives inside node.Run or node.Program")
	}
	root, err := os.MkdirTemp(os.Getenv(rootVariable), "")
	n.Must(err)
	n.Must(os.Chmod(root, 0o755))
	n.Root = root
	if backing == "" {
		n.Backing = n.UserDir("backing")
	}
	n.Origin, n.Mnt, n.Disk = n.UserDir("origin"), n.UserDir("mnt"), filepath.Join(root, "disk")
	n.Cache = filepath.Join(n.Disk, "cache")
	n.Must(os.Mkdir(n.Disk, 0o755))
	n.Must(os.Chmod(n.Disk, os.ModeSticky|0o777))
	n.StartOrigin(nil)
	t.Cleanup(n.inspect)
	return n
}

// T is what the node reports to.
func (n *Node) T() T { return n.t }

// With is the same node, reporting to a subtest.
func (n *Node) With(t T) *Node {
	view := *n
	view.t = t
	return &view
}

// As is the same node with every command run as a plain user. It needs root.
func (n *Node) As(uid int) *Node {
	n.t.Helper()
	n.NeedRoot("a second user")
	view := *n
	view.uid = uid
	return &view
}

// At is the same node with another mount point, a new directory of that name.
func (n *Node) At(name string) *Node {
	n.t.Helper()
	view := *n
	view.Mnt = n.UserDir(name)
	return &view
}

// UserDir makes a directory in Root that belongs to User, and returns its path.
func (n *Node) UserDir(name string) string {
	n.t.Helper()
	path := filepath.Join(n.Root, name)
	n.Must(os.MkdirAll(path, 0o755))
	if RealRoot() {
		n.Must(os.Chown(path, User, User))
	}
	return path
}

// Must ends the test on an error.
func (n *Node) Must(err error) {
	if err != nil {
		n.t.Helper()
		n.t.Fatalf("%v", err)
	}
}

// Patience is how long Eventually waits: enough for a loaded machine.
const Patience = 30 * time.Second

// Eventually waits until holds, or ends the test with what it waited for.
func (n *Node) Eventually(what string, holds func() bool) {
	n.t.Helper()
	n.Within(Patience, what, holds)
}

// Within is Eventually with a limit of its own.
func (n *Node) Within(limit time.Duration, what string, holds func() bool) {
	n.t.Helper()
	for deadline := time.Now().Add(limit); !holds(); time.Sleep(25 * time.Millisecond) {
		if time.Now().After(deadline) {
			n.t.Fatalf("not within %v: %s", limit, what)
		}
	}
}
