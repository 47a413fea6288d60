// Command bench measures stagefs against its targets, beside the local disk, a simulated origin and
// rclone. It needs root, and runs from the repository's root:
//
//	bench [-scale FRACTION] [-out DIR] [SECTION...]
//
// A full-size run writes its figures into docs/performance.md and README.md. A missed target is
// printed, and is no failure: that is for runs that could not measure.
package main

import (
	"flag"
	"fmt"
	"log"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"stagefs/test/node"
)

type section struct {
	name string
	run  func(*bench)
}

var sections = []section{
	{"speed", speed}, {"ttl", defaultTTL}, {"bypass", bypass}, {"readers", readers}, {"epochs", epochs},
	{"scratch", scratch}, {"start", start}, {"recovery", recovery}, {"listing", listing}, {"scale", scale},
}

func main() {
	log.SetFlags(0)
	if filepath.Base(os.Args[0]) == workerName {
		work(os.Args[1:])
		return
	}
	fraction := flag.Float64("scale", 1, "run at this fraction of the full size")
	out := flag.String("out", "", "write figures into the pages under this `folder` (default: . at full size, else none)")
	flag.Parse()
	chosen, err := choose(flag.Args())
	switch {
	case err != nil:
		log.Fatalf("bench: %v", err)
	case !(*fraction >= 0.01 && *fraction <= 1):
		log.Fatalf("bench: -scale is %v; give a fraction from 0.01 to 1", *fraction)
	case !node.RealRoot():
		log.Fatal("bench: needs root, to measure both passthrough and a plain user's mount")
	case *out == "" && *fraction == 1:
		*out = "."
	}
	if _, err := os.Stat(filepath.Join(*out, performancePage)); *out != "" && err != nil {
		log.Fatalf("bench: %v; run it from the repository's root", err)
	}
	node.Program(time.Hour, func(n *node.Node) {
		n.StopOrigin()
		met, targets := 0, 0
		for _, s := range chosen {
			r := runSection(s, newBench(n.T(), *fraction), *out)
			met, targets = met+r.met, targets+len(r.targets)
		}
		fmt.Printf("%d of %d targets met\n", met, targets)
	})
}

func choose(names []string) ([]section, error) {
	if len(names) == 0 {
		return sections, nil
	}
	var known []string
	for _, s := range sections {
		known = append(known, s.name)
	}
	var chosen []section
	for _, name := range names {
		at := slices.Index(known, name)
		if at < 0 {
			return nil, fmt.Errorf("no section is called %q; there are: %s", name, strings.Join(known, " "))
		}
		chosen = append(chosen, sections[at])
	}
	return chosen, nil
}

func runSection(s section, b *bench, out string) results {
	fmt.Printf("## %s\n\n", s.name)
	began := time.Now()
	s.run(b)
	defer b.clear()
	text := b.markdown() + b.conditions()
	fmt.Printf("%s\n(%v)\n\n", text, time.Since(began).Round(time.Second))
	if out == "" {
		return b.results
	}
	b.Must(replaceBetweenMarkers(filepath.Join(out, performancePage), s.name, text))
	if b.chart != "" {
		b.Must(os.WriteFile(filepath.Join(out, chartFile), []byte(b.chart), 0o644))
		b.Must(replaceBetweenMarkers(filepath.Join(out, "README.md"), "headline", b.headline))
	}
	return b.results
}
