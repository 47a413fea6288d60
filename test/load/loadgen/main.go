// Command loadgen is a job that checks every answer it gets.
//
//	loadgen [-seed N] [-rest TIME] [-patience TIME] [-only ACTOR,...] VIEW TRUTH
//	loadgen -dirty HABIT FILE
//
// VIEW is the directory under test, and TRUTH is the same directory on the server's own disk.
// The readers take their files from the directory "data"; the writers make a directory of their own.
// For each line of input it prints a line, once every actor has finished the step that it was in. It
// exits 0 at the end of its input, and 1 at the first error, wrong byte or hang.
//
// The second form only keeps a shared mapping of FILE dirty, until it is killed.
package main

import (
	"bufio"
	"flag"
	"fmt"
	"log"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"
)

var rest, patience time.Duration

// An actor works until next says to stop. It reports trouble through must and expect.
type actor struct {
	*rand.Rand
	name     string
	truth    string
	dir      string // where the writers work, relative to both the view and the truth
	steps    atomic.Int64
	stopping *atomic.Bool

	excusedOutages int64 // see createExclusive
}

var roles = map[string]func(*actor){
	"reader": readWhole, "seeker": readHeld, "mapper": readMapped, "lister": list, "follower": follow,
	"appender": appendLog, "editor": edit, "saver": save, "namer": rename, "orphan": useUnlinked,
	"flock-a": holdFlock, "flock-b": holdFlock, "fcntl-a": holdRange, "fcntl-b": holdRange,
}

func main() {
	log.SetFlags(log.Lmicroseconds)
	seed := flag.Uint64("seed", 1, "seed of the actors' choices")
	only := flag.String("only", strings.Join(slices.Sorted(maps.Keys(roles)), ","), "the actors to run")
	flag.DurationVar(&rest, "rest", 2*time.Millisecond, "each actor's pause between steps")
	flag.DurationVar(&patience, "patience", 90*time.Second, "how long a step may take before it counts as hung")
	habit := flag.String("dirty", "", "keep a mapping dirty, and do this beside")
	flag.Parse()
	if *habit != "" {
		log.Fatal(keepDirty(flag.Arg(0), *habit))
	}
	if flag.NArg() != 2 {
		log.Fatal("usage: loadgen [-seed N] [-rest TIME] [-patience TIME] [-only ACTOR,...] VIEW TRUTH")
	}
	// All paths are relative, so that the working directory has to outlive every fault too.
	if err := os.Chdir(flag.Arg(0)); err != nil {
		log.Fatal(err)
	}
	var (
		actors   []*actor
		stopping atomic.Bool
		running  sync.WaitGroup
	)
	for i, name := range strings.Split(*only, ",") {
		role, known := roles[name]
		if !known {
			log.Fatalf("there is no actor %q", name)
		}
		a := &actor{
			Rand: rand.New(rand.NewPCG(*seed, uint64(i))), name: name, stopping: &stopping,
			truth: flag.Arg(1), dir: fmt.Sprint("work-", *seed),
		}
		actors = append(actors, a)
		running.Go(func() { role(a) })
	}
	for input := bufio.NewScanner(os.Stdin); input.Scan(); {
		fmt.Println(awaitProgress(actors))
	}
	stopping.Store(true)
	running.Wait()
}

// awaitProgress returns the number of steps taken so far.
func awaitProgress(actors []*actor) (total int64) {
	goals := make([]int64, len(actors))
	for i, a := range actors {
		goals[i] = max(1, a.steps.Load()) + 1 // The first is counted as it begins.
	}
	deadline := time.Now().Add(patience)
	for i, a := range actors {
		for a.steps.Load() < goals[i] {
			a.expect(time.Now().Before(deadline), "hung for %v", patience)
			time.Sleep(rest)
		}
		total += a.steps.Load()
	}
	return total
}

func (a *actor) next() bool {
	a.steps.Add(1)
	time.Sleep(rest)
	return !a.stopping.Load()
}

func (a *actor) expect(holds bool, format string, values ...any) {
	if !holds {
		log.Fatalf("%s, step %d: %s", a.name, a.steps.Load(), fmt.Sprintf(format, values...))
	}
}

func (a *actor) must(err error) { a.expect(err == nil, "%v", err) }

func (a *actor) same(what string, got, want []byte) {
	if slices.Equal(got, want) {
		return
	}
	at := 0
	for at < min(len(got), len(want)) && got[at] == want[at] {
		at++
	}
	a.expect(false, "%s differs at byte %d: got %d bytes, want %d; got %x, want %x", what, at,
		len(got), len(want), got[at:min(at+16, len(got))], want[at:min(at+16, len(want))])
}

func (a *actor) open(path string, flags int) *os.File {
	file, err := os.OpenFile(path, flags, 0o666)
	a.must(err)
	return file
}

func (a *actor) read(path string) []byte {
	data, err := os.ReadFile(path)
	a.must(err)
	return data
}

func (a *actor) onOrigin(path string) string { return filepath.Join(a.truth, path) }

// workFile is a path in the writers' directory.
func (a *actor) workFile(name string) string {
	a.must(os.MkdirAll(a.dir, 0o777))
	return filepath.Join(a.dir, name)
}

func (a *actor) bytes(size int) []byte {
	data := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte(fmt.Appendf(nil, "%032x", a.Uint64()))).Read(data)
	return data
}
