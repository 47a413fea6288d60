package main

import (
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"stagefs/test/node"
)

// handover times the longest pause of a mount's reads while the job that has the daemon ends.
func handover(b *bench) {
	defer b.memoryOrigin()()
	paths, _ := b.fill(nil, b.sized(500_000))
	flags := []string{"--ttl=1h", "--cache-size=90%"}
	endJob := b.startIdleJob(flags)
	defer b.stagefs(b.Node, flags...).mount()()
	keeper := node.Running("keeper")[0]
	b.Must(readAll(paths, 4))
	shuffle(paths, 1)

	var pauses []float64
	for round := range 3 {
		if round > 0 { // With the mount's keeper stopped, the next job starts the daemon.
			resume := b.Suspend(keeper)
			b.Must(unix.Kill(b.Status().Daemon.PID, unix.SIGTERM))
			b.Eventually("the daemon ends", func() bool { return len(node.Running("daemon")) == 0 })
			endJob = b.startIdleJob(flags)
			resume()
			b.awaitLedger(len(paths))
		}
		pauses = append(pauses, b.longestRead(paths, func() {
			endJob()
			b.awaitLedger(len(paths))
		}))
	}
	b.atMost("Longest pause of a neighbour with "+count(len(paths))+" files, median of three", median(pauses), 0.1, duration)
	b.row("Known files", "Longest pause, median of three hand-overs", "Longest of all")
	b.row(count(len(paths)), duration(median(pauses)), duration(slices.Max(pauses)))
}

// startIdleJob starts a job that only waits, on a node with no daemon, so that it starts one.
func (b *bench) startIdleJob(flags []string) (end func()) {
	job := b.Command("stagefs", slices.Concat([]string{"run", b.Origin + ":ro", "--quiet"}, flags, []string{"--", "sh", "-c", "echo; exec cat"})...)
	input, err := job.StdinPipe()
	b.Must(err)
	output, err := job.StdoutPipe()
	b.Must(err)
	b.Must(job.Start())
	_, err = output.Read(make([]byte, 1))
	b.Must(err)
	if daemons := node.Running("daemon"); len(daemons) != 1 || node.Family(job.Process.Pid)[daemons[0]] == "" {
		b.T().Fatalf("the job does not have the daemon: %v", node.Processes())
	}
	return func() {
		b.Must(input.Close())
		b.Must(job.Wait())
	}
}

// awaitLedger waits until a daemon has read its index, and has had a second with the mount.
func (b *bench) awaitLedger(files int) {
	b.Eventually("a daemon knows the files", func() bool { return b.Status().Cache.Files >= int64(files) })
	time.Sleep(time.Second)
}

// longestRead reads one file after another, past the kernel's pages, for as long as event takes.
func (b *bench) longestRead(paths []string, event func()) float64 {
	stop := make(chan struct{})
	failure := make(chan error, 1)
	var longest float64
	go func() {
		var err error
		defer func() { failure <- err }()
		buffer := make([]byte, 4*node.KiB)
		for i := 0; err == nil; i++ {
			select {
			case <-stop:
				return
			default:
			}
			longest = max(longest, timed(func() {
				err = withFile(paths[i%len(paths)], func(fd int) error {
					_ = unix.Fadvise(fd, 0, 0, unix.FADV_DONTNEED)
					return drain(fd, buffer)
				})
			}))
		}
	}()
	event()
	close(stop)
	b.Must(<-failure)
	return longest
}
