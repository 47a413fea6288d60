package node

import (
	"os"

	"golang.org/x/sys/unix"
)

const helperPath = "/usr/bin/fusermount3"

// WrapHelper puts a script in the place of fusermount3, for this sandbox alone. It finds the real
// program in $real, and the mount point in $point.
func (n *Node) WrapHelper(script string) {
	n.t.Helper()
	n.NeedRoot("a setuid copy of fusermount3")
	n.Need("fusermount3")
	const copied, wrapper = "/run/fusermount3", "/run/fusermount3-wrapper"
	n.Must(os.WriteFile(copied, n.Read(helperPath), 0o755))
	n.Must(os.Chmod(copied, 0o755|os.ModeSetuid))
	n.Must(os.WriteFile(wrapper, []byte("#!/bin/sh\nreal="+copied+"; for point; do :; done\n"+script+"\n"), 0o755))
	n.Must(unix.Mount(wrapper, helperPath, "", unix.MS_BIND, ""))
}

// ConfineHelper stands in for a node that has the package, and the AppArmor profile of Ubuntu 25.04.
// It gives the sandbox an empty /tmp, the one place where fusermount3 then mounts.
func (n *Node) ConfineHelper() {
	n.t.Helper()
	n.WrapHelper(`case $point in /tmp/*) exec $real "$@";; esac; echo "fusermount3: mount failed: Permission denied" >&2; exit 1`)
	n.Must(unix.Mount("tmp", "/tmp", "tmpfs", 0, "mode=1777"))
	n.Must(os.Mkdir("/run/stagefs-run", 0o755))
	n.Must(os.Chmod("/run/stagefs-run", os.ModeSticky|0o777))
}
