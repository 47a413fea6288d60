package main

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
)

// cell is one kind of work ("cold stream") done by one subject.
type cell struct{ row, subject string }

// speeds holds times in seconds. Those that were paired with the local disk have a ratio too.
type speeds struct{ took, overLocal map[cell]float64 }

var (
	coldRows   = []string{"cold stream", "cold mmap", "cold small", "cold write"}
	cachedRows = []string{
		"disk stream", "disk small", "warm stream", "warm random", "warm mmap", "warm small", "warm walk",
	}
)

// speedTargets has the most that a subject's time may be, as a multiple of the reference's.
var speedTargets = []struct {
	rows, subjects, reference string
	most                      float64
}{
	{"cold stream,cold mmap", "passthrough,user", "link", 1.5},
	{"cold small", "passthrough,user", "origin", 0.6},
	{"cold write", "user", "origin", 1.2},
	{"disk stream,warm stream,warm random,warm mmap", "passthrough", "local", 1.25},
	{"disk stream", "user", "local", 2.5},
	{"warm stream", "user", "local", 2},
	{"warm random", "user", "local", 1.4},
	{"warm small", "passthrough,user", "local", 5.5},
	{"warm walk", "passthrough,user", "local", 1.6},
	{"cold stream,cold mmap,cold small", "user", "rclone", 0.6},
	{"disk stream,disk small", "user", "rclone", 0.3},
	{"warm stream,warm random,warm mmap,warm small,warm walk", "user", "rclone", 0.1},
}

func speed(b *bench) {
	big := b.putBig()
	b.putSmall()
	b.settle()
	s := speeds{map[cell]float64{}, map[cell]float64{}}
	for _, row := range coldRows[:2] {
		s.took[cell{row, "link"}] = float64(big) / (linkMBs * 1e6)
	}
	for _, row := range coldRows {
		s.took[cell{row, "origin"}] = repeat(func() float64 {
			defer b.removeCheckpoint()
			return workload(b.Node, pattern(row), b.Origin)
		})
	}
	rclone := b.rcloneName()
	if rclone != "" {
		s.measure(b, "rclone", b.rclone("off"), coldRows[:3]) // Its close returns before the data is on the origin.
	}
	s.measure(b, "passthrough", b.stagefs(b.Node, "--read-only", "--ttl=forever"), coldRows[:3])
	s.measure(b, "user", b.stagefs(b.user, "--ttl=1h"), coldRows)

	s.tabulate(b, rclone)
	s.judge(b)
}

func pattern(row string) string { return strings.Fields(row)[1] }

func (b *bench) removeCheckpoint() { b.Must(os.RemoveAll(filepath.Join(b.Origin, "model.ckpt"))) }

func (s speeds) measure(b *bench, name string, cache subject, cold []string) {
	for _, row := range cold {
		s.took[cell{row, name}] = repeat(func() float64 {
			defer b.removeCheckpoint()
			defer cache.mount()()
			return workload(cache.as, pattern(row), b.Mnt)
		})
	}
	defer cache.mount()()
	b.Network(instant)
	for _, filling := range []string{"stream", "small", "walk"} {
		workload(cache.as, filling, b.Mnt)
	}
	b.Network(network)
	for _, row := range cachedRows {
		if strings.HasPrefix(row, "warm") { // Earlier rows, or the machine, may have dropped its pages.
			workload(cache.as, pattern(row), b.Mnt)
			workload(b.Node, pattern(row), b.Backing)
		}
		p := compare(func() float64 {
			if strings.HasPrefix(row, "disk") {
				b.dropPages(cache.as, b.Mnt, b.Disk, b.Backing)
			}
			return workload(cache.as, pattern(row), b.Mnt)
		}, func() float64 { return workload(b.Node, pattern(row), b.Backing) })
		s.took[cell{row, name}], s.overLocal[cell{row, name}] = p.subject, p.ratio
		s.took[cell{row, "local"}] = p.reference
	}
}

func (s speeds) text(c cell) string {
	if took, measured := s.took[c]; measured {
		return duration(took)
	}
	return "-"
}

func (s speeds) tabulate(b *bench, rclone string) {
	subjects := []string{"link", "origin", "local", "passthrough", "user"}
	b.row(append([]string{"Work"}, subjects...)...)
	if rclone != "" {
		subjects, b.figures[0] = append(subjects, "rclone"), append(b.figures[0], rclone)
	}
	for _, row := range append(coldRows, cachedRows...) {
		cells := []string{row}
		for _, subject := range subjects {
			cells = append(cells, s.text(cell{row, subject}))
		}
		b.row(cells...)
	}
}

func (s speeds) judge(b *bench) {
	for _, target := range speedTargets {
		for row := range strings.SplitSeq(target.rows, ",") {
			for subject := range strings.SplitSeq(target.subjects, ",") {
				reference, measured := s.took[cell{row, target.reference}]
				ratio := s.took[cell{row, subject}] / reference
				if target.reference == "local" {
					ratio = s.overLocal[cell{row, subject}]
				}
				if measured {
					b.atMost(fmt.Sprintf("%s: %s / %s", row, subject, target.reference), ratio, target.most, times)
				}
			}
		}
	}
}
