// Command bench measures stagefs against its targets, beside the local disk, a simulated origin and
// rclone. It needs root, and runs from the repository's root:
//
//	bench [-scale FRACTION] [-out DIR] [-python-env DIR] [-jobs NAMES] [SECTION...]
//
// A full-size run writes its figures into docs/performance.md, README.md and test/bench/README.md.
// Targets are only printed. To miss one is no failure: that is for runs that could not measure.
package main

import (
	"cmp"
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
	{"training", training}, {"jobs", jobs}, {"speed", speed}, {"ttl", defaultTTL}, {"bypass", bypass}, {"readers", readers}, {"epochs", epochs},
	{"scratch", scratch}, {"outputs", outputs}, {"start", start}, {"recovery", recovery}, {"handover", handover}, {"listing", listing}, {"scale", scale},
	{"trees", trees}, {"memory", memory}, {"walks", walks}, {"share", manyNodes},
}

// page is where a section's figures go. The manual has only those that help a user to choose.
func (s section) page() string {
	if s.name == "training" {
		return readmePage
	}
	if slices.Contains([]string{"scratch", "outputs", "share", "memory"}, s.name) {
		return performancePage
	}
	return regressionPage
}

func main() {
	log.SetFlags(0)
	if filepath.Base(os.Args[0]) == workerName {
		work(os.Args[1:])
		return
	}
	fraction := flag.Float64("scale", 1, "run at this fraction of the full size")
	out := flag.String("out", "", "write figures into the pages under this `directory` (default: . at full size, else none)")
	pythonEnv := flag.String("python-env", appsEnv(), "time an import from the environment in this `directory`, which has PyTorch and torchvision")
	jobList := flag.String("jobs", "", "measure only these `jobs`, and keep the figures of the rest: "+strings.Join(jobNames, " "))
	flag.Parse()
	chosenJobs := strings.Fields(cmp.Or(*jobList, strings.Join(jobNames, " ")))
	chosen, err := choose(flag.Args())
	switch {
	case err != nil:
		log.Fatalf("bench: %v", err)
	case !(*fraction >= 0.01 && *fraction <= 1):
		log.Fatalf("bench: -scale is %v; give a fraction from 0.01 to 1", *fraction)
	case slices.ContainsFunc(chosenJobs, func(name string) bool { return !slices.Contains(jobNames, name) }):
		log.Fatalf("bench: -jobs is %q; there are: %s", *jobList, strings.Join(jobNames, " "))
	case !node.RealRoot():
		log.Fatal("bench: needs root, to measure both passthrough and a plain user's mount")
	case *out == "" && *fraction == 1:
		*out = "."
	}
	if _, err := os.Stat(filepath.Join(*out, performancePage)); *out != "" && err != nil {
		log.Fatalf("bench: %v; run it from the repository's root", err)
	}
	if _, err := os.Stat(filepath.Join(*pythonEnv, "bin", "python")); *pythonEnv != "" && err != nil {
		log.Fatalf("bench: %v; -python-env takes an environment such as the one that `make apps-env` installs", err)
	}
	if *pythonEnv != "" {
		*pythonEnv, _ = filepath.Abs(*pythonEnv)
	}
	node.Program(2*time.Hour, func(n *node.Node) {
		n.StopOrigin()
		met, targets := 0, 0
		for _, s := range chosen {
			r := runSection(s, newBench(n.T(), settings{*fraction, *pythonEnv, chosenJobs, *out}))
			met += r.met
			targets += len(r.targets)
		}
		fmt.Printf("%d of %d targets met\n", met, targets)
	})
}

// appsEnv is the environment that `make apps-env` has installed, or empty.
func appsEnv() string {
	userCache, _ := os.UserCacheDir()
	dir := cmp.Or(os.Getenv("APPS_ENV"), filepath.Join(userCache, "stagefs-apps"))
	if _, err := os.Stat(filepath.Join(dir, "bin", "python")); err != nil {
		return ""
	}
	return dir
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

func runSection(s section, b *bench) results {
	fmt.Printf("## %s\n\n", s.name)
	began := time.Now()
	s.run(b)
	defer b.clear()
	fmt.Printf("%s\n%s%s\n(%v)\n\n", b.figures, b.verdicts(), b.conditions(), time.Since(began).Round(time.Second))
	if b.out == "" {
		return b.results
	}
	page := filepath.Join(b.out, s.page())
	b.Must(replaceBetweenMarkers(page, s.name, b.figures.String()))
	if s.page() != readmePage {
		b.Must(replaceBetweenMarkers(page, hardwareMarker, b.conditions()))
	}
	if b.chart != "" {
		b.Must(os.WriteFile(filepath.Join(b.out, chartFile), []byte(b.chart), 0o644))
		b.Must(replaceBetweenMarkers(filepath.Join(b.out, readmePage), "headline", b.headline))
	}
	return b.results
}
