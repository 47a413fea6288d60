package node

import (
	"fmt"
	"os"

	"golang.org/x/sys/unix"
)

// OwnEtc lets the test change /etc, with no effect outside its sandbox. It needs root.
func (n *Node) OwnEtc() {
	n.t.Helper()
	n.NeedRoot("an overlay on /etc")
	const upper, work = "/run/etc-changes", "/run/etc-work"
	n.Must(os.Mkdir(upper, 0o755))
	n.Must(os.Mkdir(work, 0o755))
	n.Must(unix.Mount("etc", "/etc", "overlay", 0, fmt.Sprintf("lowerdir=/etc,upperdir=%s,workdir=%s", upper, work)))
}
