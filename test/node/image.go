package node

import (
	"os"
	"os/exec"
	"path/filepath"
)

// Image returns a directory that Apptainer can run as a plain user. Its sh is busybox.
func (n *Node) Image() string {
	n.t.Helper()
	n.Need("apptainer", "busybox")
	image := n.UserDir("image")
	for _, name := range []string{"bin", "etc", "tmp", "proc", "sys", "dev", "var/tmp"} {
		n.UserDir("image/" + name)
	}
	busybox, err := exec.LookPath("busybox")
	n.Must(err)
	n.Must(os.WriteFile(filepath.Join(image, "bin/sh"), n.Read(busybox), 0o755))
	for _, name := range []string{"passwd", "group"} {
		n.Must(os.WriteFile(filepath.Join(image, "etc", name), nil, 0o644))
	}
	return image
}
