package main

import (
	_ "embed"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"

	"stagefs/test/node"
)

//go:embed train.py
var trainProgram []byte

var (
	jobScript     = regexp.MustCompile("(?ms)^#!/bin/sh$.*?^exec (stagefs run .*? -- \\\\\n)(.*?)^```")
	claimedSaving = regexp.MustCompile(`this job saved about ([0-9.]+) s`)
)

// training runs the README's job script as it stands there, and holds each summary's verdict against the time that was saved.
func training(b *bench) {
	b.row("Whole job", "Time", "Saved", "The summary's verdict")
	if b.pythonEnv == "" {
		b.row("Left out: `make apps-env` installs what it needs", "-", "-", "-")
		b.out = ""
		return
	}
	readme := strings.ReplaceAll(string(b.Read(readmePage)), "/mnt/lustre", b.Origin)
	parts := jobScript.FindStringSubmatch(readme)
	wrapper, command := parts[1], parts[2]

	b.HideMachinesNetworkMounts()
	b.Must(os.Unsetenv("XDG_CACHE_HOME"))
	b.Must(os.Mkdir(b.BackingPath("envs"), 0o755))
	defer b.bindPythonEnv("envs/torch")()
	work, results := b.UserDir("work"), b.BackingPath("results")
	b.Must(os.WriteFile(filepath.Join(work, "train.py"), trainProgram, 0o644))
	b.Exec(b.pythonEnv+"/bin/python", "-B", work+"/train.py", "--make", strconv.Itoa(b.sized(5000)), b.BackingPath("datasets"))
	b.Touched()
	b.settle()

	measure := func(prepare func(), script string) (took float64, summary string) {
		fresh := func() {
			prepare()
			b.Must(os.RemoveAll(results))
			b.Must(os.Mkdir(results, 0o755))
			b.Must(os.Chown(results, node.User, node.User))
		}
		took = b.timeJob(fresh, func() { summary = b.user.Sh(work, "exec 2>&1; "+script) })[jobTime]
		return took, summary
	}
	bare, _ := measure(nothing, command)
	b.row("Without stagefs", duration(bare), "-", "-")
	for _, way := range []struct {
		name    string
		prepare func()
		wrapper string
	}{
		{"This script, first job", b.forgetUser, wrapper},
		{"This script, next job", nothing, wrapper},
		{"`--auto` alone, first job", b.forgetUser, "stagefs run --auto -- "},
		{"`--auto` alone, next job", nothing, "stagefs run --auto -- "},
	} {
		took, summary := measure(way.prepare, way.wrapper+command)
		fmt.Printf("%s:\n%s\n", way.name, summary)
		b.row(way.name, duration(took), fmt.Sprintf("%.1f s", bare-took), b.judgeVerdict(way.name, summary, bare, took))
	}
}

// judgeVerdict returns what a summary has claimed. It may say "nothing" of a job that saved less than a fifth.
func (b *bench) judgeVerdict(name, summary string, bare, took float64) string {
	saved := bare - took
	match := claimedSaving.FindStringSubmatch(summary)
	if match == nil {
		b.atMost(name+": saved / bare, with no saving claimed", saved/bare, 0.2, times)
		return "nothing"
	}
	claimed, err := strconv.ParseFloat(match[1], 64)
	b.Must(err)
	b.atMost(name+": the verdict's error", max(claimed/max(saved, 0.01), saved/claimed), 2, times)
	return match[1] + " s"
}
