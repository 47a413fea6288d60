package main

import (
	"slices"

	"golang.org/x/sys/unix"
)

// recovery times a kill of the server and the daemon, up to the end of a read that only their
// successors can serve.
func recovery(b *bench) {
	defer b.memoryOrigin()()
	paths, _ := b.fill(nil, b.sized(100_000))
	defer b.stagefs(b.Node, "--ttl=1h", "--cache-size=90%").mount()()
	b.Must(readAll(paths, 4)) // The successor then has a node to restore for each.
	var kills []float64
	for kill := range 5 {
		pid, daemon := b.ServerPID(), b.Status().Daemon.PID
		file := paths[kill*len(paths)/5:][:1]
		b.Must(drop(file))
		process, err := unix.PidfdOpen(pid, 0)
		b.Must(err)
		kills = append(kills, timed(func() {
			b.Must(unix.Kill(daemon, unix.SIGKILL))
			b.Must(unix.Kill(pid, unix.SIGKILL))
			for err = unix.EINTR; err == unix.EINTR; {
				_, err = unix.Poll([]unix.PollFd{{Fd: int32(process), Events: unix.POLLIN}}, -1)
			}
			b.Must(readAll(file, 1))
		}))
		b.Must(unix.Close(process))
		b.Must(readAll(paths[:len(paths)/5], 4))
	}
	b.row("Known files", "Median of five kills", "The slowest")
	b.row(count(len(paths)), duration(median(kills)), duration(slices.Max(kills)))
	b.atMost("Median of five kills, with "+count(len(paths))+" files", median(kills), 1, duration)
	b.atMost("The slowest of them", slices.Max(kills), 1, duration)
}
