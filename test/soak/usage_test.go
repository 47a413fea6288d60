//go:build soak

package soak

import (
	"fmt"
	"os"
	"time"

	"github.com/prometheus/procfs"

	"stagefs/internal/service/control"
	"stagefs/test/node"
)

// usage is what a leak would make grow.
type usage struct {
	daemon            control.DaemonStatus
	keeperDescriptors int
	servers           []serverUsage // in the order of the mounts
}

type serverUsage struct {
	descriptors, goroutines int
	memoryMiB               int // resident and anonymous
}

const (
	// A server keeps pools of idle workers and pipes, whose sizes depend on the busiest moment.
	poolSlack = 32
	// Its memory also depends on how long ago the garbage was collected and given back.
	memorySlackMiB = 64
)

func descriptorsOf(pids ...int) (count int) {
	for _, pid := range pids {
		descriptors, _ := os.ReadDir(fmt.Sprintf("/proc/%d/fd", pid))
		count += len(descriptors)
	}
	return count
}

func (s *soak) usage() usage {
	now := usage{daemon: s.mounts[0].Status().Daemon, keeperDescriptors: descriptorsOf(node.Running("keeper")...)}
	for _, mount := range s.mounts {
		status := mount.MountStatus()
		process, err := procfs.NewProc(status.ServerPID)
		s.Must(err)
		memory, err := process.NewStatus()
		s.Must(err)
		if status.ServerGoroutines == 0 {
			s.T().Fatalf("the status of %s counts no goroutines", mount.Mnt)
		}
		now.servers = append(now.servers, serverUsage{
			descriptors: descriptorsOf(status.ServerPID), goroutines: status.ServerGoroutines, memoryMiB: int(memory.RssAnon / node.MiB),
		})
	}
	return now
}

func (u serverUsage) exceeds(baseline serverUsage) bool {
	return u.descriptors > baseline.descriptors+poolSlack ||
		u.goroutines > baseline.goroutines+poolSlack ||
		u.memoryMiB > baseline.memoryMiB+memorySlackMiB
}

func (u usage) exceeds(baseline usage) bool {
	for i, server := range u.servers {
		if server.exceeds(baseline.servers[i]) {
			return true
		}
	}
	return u.keeperDescriptors > baseline.keeperDescriptors ||
		u.daemon.Descriptors > baseline.daemon.Descriptors+poolSlack ||
		u.daemon.Goroutines > baseline.daemon.Goroutines+poolSlack
}

func (s *soak) expectNoGrowth(baseline, now usage) {
	for deadline := time.Now().Add(node.Patience); now.exceeds(baseline); now = s.usage() {
		if time.Now().After(deadline) {
			s.T().Fatalf("%+v has grown to %+v", baseline, now)
		}
		time.Sleep(100 * time.Millisecond)
	}
	s.T().Logf("after %d kills: %+v", s.kills, now)
}
