package job

import (
	"strings"
	"testing"

	"stagefs/internal/cli/config"
	"stagefs/internal/service/control"
)

func traceOf(origin control.Path, command string) control.Path {
	request := Request{Command: strings.Split(command, "|"), Settings: config.Settings{TraceDir: "/traces"}}
	return (&plan{Request: request}).traceFile(origin)
}

func TestTheRunsOfASweepShareATraceAndOtherProgramsDoNot(t *testing.T) {
	groups := [][]string{
		{"python|train.py|--seed|1|--name|a", "python|train.py|--seed=22|--name=b", "python|train.py|--seed|3|--name|c"},
		{"python|train.py|lr=0.1|7|out/run-1", "python|train.py|lr=3e-4|1e-3|out/run-12"},
		{"python|eval.py|--seed|1|--name|a"},
		{"python|-m|a"},
		{"python|-m|b"},
		{"torchrun|--standalone|a.py"},
		{"torchrun|--standalone|b.py"},
		{"sh|-c|Rscript fit.R --model glm", "sh|-c|Rscript  fit.R --model lm"},
	}
	taken := map[control.Path]string{}
	for _, commands := range groups {
		trace := traceOf("/env", commands[0])
		if other := taken[trace]; other != "" {
			t.Errorf("%s has the trace of %s", commands[0], other)
		}
		taken[trace] = commands[0]
		for _, command := range commands[1:] {
			if traceOf("/env", command) != trace {
				t.Errorf("%s does not have the trace of %s", command, commands[0])
			}
		}
		if traceOf("/data", commands[0]) == trace {
			t.Errorf("%s has one trace for two origins", commands[0])
		}
	}
}

func TestOnlyRankZeroOfEveryLauncherWritesTraces(t *testing.T) {
	for _, name := range rankVariables {
		t.Setenv(name, "")
	}
	if !isFirstTask() {
		t.Error("a job with no ranks writes none")
	}
	t.Setenv("SLURM_PROCID", "0")
	if !isFirstTask() {
		t.Error("task 0 writes none")
	}
	t.Setenv("OMPI_COMM_WORLD_RANK", "3")
	if isFirstTask() {
		t.Error("rank 3 of an mpirun in a batch script writes them")
	}
}
