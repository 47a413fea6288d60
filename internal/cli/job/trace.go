package job

import (
	"crypto/sha256"
	"encoding/hex"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"stagefs/internal/service/control"
)

// rankVariables number a job's tasks under Slurm, MPICH, Open MPI and PMIx.
var rankVariables = []string{"SLURM_PROCID", "PMI_RANK", "OMPI_COMM_WORLD_RANK", "PMIX_RANK"}

var (
	number = regexp.MustCompile(`[0-9]+(\.[0-9]+)?([eE][-+]?[0-9]+)?`)
	script = regexp.MustCompile(`\.(py|R|r|jl|js|sh|sif)$`)
)

// traceFile is where the trace of the job's start in one origin is kept. Only the server touches
// that file, because home directories can hang.
func (p *plan) traceFile(origin control.Path) control.Path {
	words := append([]string{string(origin)}, commandShape(p.Command)...)
	hash := sha256.Sum256([]byte(strings.Join(words, "\x00")))
	return control.Path(filepath.Join(p.Settings.TraceDir, hex.EncodeToString(hash[:16])+".trace"))
}

// commandShape is what stays the same across the runs of a sweep: the command without its numbers
// and its options' values. Values of short options stay, because -m and -c say what is run. Words
// are split again at spaces, so that a script for `sh -c` is treated alike.
func commandShape(command []string) (shape []string) {
	expectValue := false
	for word := range strings.FieldsSeq(strings.Join(command, " ")) {
		name, _, hasValue := strings.Cut(word, "=")
		// A long option may be a switch, as in `torchrun --standalone train.py`.
		isValue := expectValue && !strings.HasPrefix(word, "-") && !script.MatchString(word)
		if !isValue {
			shape = append(shape, number.ReplaceAllString(name, "0"))
		}
		expectValue = strings.HasPrefix(word, "--") && word != "--" && !hasValue
	}
	return shape
}

// maxInputNames keeps the description of a mount small, whatever the command line holds.
const maxInputNames = 256

// namedInput is the names of the files that a command line may name, also inside a script for `sh -c`.
// Scripts and images are left out, because they are what every task runs.
func namedInput(command []string) (names []control.Path) {
	isSeparator := func(r rune) bool { return strings.ContainsRune(" \t\n=,;:<>|&()'\"", r) }
	for _, argument := range command[1:] {
		for _, word := range append(strings.FieldsFunc(argument, isSeparator), argument) {
			name := control.Path(filepath.Base(word))
			fits := len(name) <= unix.NAME_MAX && len(names) < maxInputNames
			if fits && !script.MatchString(word) && !slices.Contains(names, name) {
				names = append(names, name)
			}
		}
	}
	return names
}

// isFirstTask picks the one task of a job that writes traces. Every launcher has to agree, because
// the ranks of an mpirun in a batch script all inherit SLURM_PROCID=0.
func isFirstTask() bool {
	return !slices.ContainsFunc(rankVariables, func(name string) bool {
		rank := os.Getenv(name)
		return rank != "" && rank != "0"
	})
}
