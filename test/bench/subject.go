package main

import (
	"fmt"
	"os/exec"
	"strings"

	"golang.org/x/sys/unix"

	"stagefs/test/node"
)

// subject is a cache under test. Its mount shows the origin on Mnt, and starts empty.
type subject struct {
	as    *node.Node
	mount func() (unmount func())
}

func (b *bench) stagefs(as *node.Node, flags ...string) subject {
	return subject{as, func() func() {
		as.Mount(flags...)
		return func() { b.unmountAndEmpty(as) }
	}}
}

// rcloneName is rclone with its version, or empty if it is not on PATH.
func (b *bench) rcloneName() string {
	if _, err := exec.LookPath("rclone"); err != nil {
		return ""
	}
	line, _, _ := strings.Cut(b.Exec("rclone", "version").Stdout, "\n")
	return strings.TrimSuffix(strings.Replace(line, " v", " ", 1), "-DEV")
}

func (b *bench) rclone(cacheSize string) subject {
	return subject{b.Node, func() func() {
		unmount := b.mountRclone(cacheSize)
		return func() {
			unmount()
			b.emptyCache()
		}
	}}
}

// mountRclone gives rclone its full cache, parallel streams and long-lived metadata: the fastest
// setup we know. It keeps no modes or links, so to run programs it is told to make up for both.
func (b *bench) mountRclone(cacheSize string) (unmount func()) {
	server := b.Command("rclone", "mount", b.Origin, b.Mnt, "--config=", "--cache-dir="+b.Cache,
		"--vfs-cache-mode=full", "--vfs-fast-fingerprint", "--vfs-cache-poll-interval=1s",
		fmt.Sprint("--vfs-cache-max-size=", cacheSize), "--dir-cache-time=1h", "--attr-timeout=1h",
		"--vfs-read-chunk-streams=8", "--vfs-read-chunk-size=4M", "--vfs-read-ahead=128M",
		"--file-perms=0777", "--copy-links")
	b.Must(server.Start())
	b.Eventually("rclone mounts (it must be 1.68 or later)", func() bool { return node.Mounted(b.Mnt) })
	b.Must(unix.Statfs(b.Mnt, &unix.Statfs_t{})) // This returns once it serves.
	return func() {
		b.Eventually("rclone unmounts", func() bool { return unix.Unmount(b.Mnt, 0) == nil })
		_ = server.Wait() // It complains when the mount is taken from it.
	}
}
