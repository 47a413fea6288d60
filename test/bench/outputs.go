package main

import (
	"os"
	"path/filepath"
	"strconv"

	"stagefs/test/node"
)

// writeOutputs writes $2 files of 4 KiB under $1, or else $STAGEFS_OUT, in $3 directories. It starts
// no process for a file, so that the time is the file system's.
const writeOutputs = `cd "${1:-$STAGEFS_OUT}"; mkdir $(seq "$3"); i=0
while [ $i -lt "$2" ]; do printf '%4096s' $i >$((i * $3 / $2 + 1))/$i; i=$((i + 1)); done`

// outputs times whole jobs that write small files: straight to the origin, and through --stage-out
// with its final copy.
func outputs(b *bench) {
	files := b.sized(600)
	b.row("Directories for "+count(files)+" files", "Written to the origin", "Through `--stage-out`", "Ratio")
	// The kernel makes and renames one name at a time in a directory, so one directory is the worst case.
	for _, directories := range []int{min(20, files), 1} {
		shape := []string{strconv.Itoa(files), strconv.Itoa(directories)}
		took := compare(
			func() float64 {
				return b.timeOutputs(files, func(dir string) {
					run := []string{"run", "--quiet", "--scratch=64M:soft", "--stage-out=" + dir, "--", "sh", "-ec", writeOutputs, "sh", ""}
					b.user.Stagefs(append(run, shape...)...)
				})
			},
			func() float64 {
				return b.timeOutputs(files, func(dir string) { b.user.Sh("/", writeOutputs, append([]string{dir}, shape...)...) })
			})
		b.row(count(directories), duration(took.reference), duration(took.subject), share(took.ratio))
		if directories > 1 {
			b.atMost("Stage-out's share of the direct time, in "+count(directories)+" directories", took.ratio, 1.0/3, share)
		}
	}
}

func share(ratio float64) string { return strconv.FormatFloat(ratio, 'f', 2, 64) }

// timeOutputs times a job that fills a new directory of the origin, and checks that it has.
func (b *bench) timeOutputs(files int, job func(dir string)) float64 {
	backing, err := os.MkdirTemp(b.Backing, "outputs")
	b.Must(err)
	b.Must(os.Chown(backing, node.User, node.User))
	took := timed(func() { job(filepath.Join(b.Origin, filepath.Base(backing))) })
	if arrived, _ := filepath.Glob(backing + "/*/*"); len(arrived) != files {
		b.T().Fatalf("%d of %d outputs are on the origin", len(arrived), files)
	}
	return took
}
