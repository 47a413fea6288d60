package resume

import (
	"encoding/json"
	"errors"
	"fmt"
	"log"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

const longestPause = 1500 * time.Millisecond

// orders are a job's command line.
type orders struct {
	Seed     uint64
	Dir      string
	Style    int
	Suffix   string  // of the checkpoints' files
	Chatty   bool    // the log grows during pauses too
	Pauses   float64 // the chance of a pause after a step; inside a step it is a sixth of that
	AwaitAt  int     // after this step the job waits for a line of input
	StopAt   int     // somewhere in this step it stops, and waits to be killed
	LastStep int
}

// A report is a line of a job's output. The first tells what the job found, and each later one a change.
type report struct {
	view
	Writing string // the checkpoint file that is open; State has its version before
	Waiting bool
}

// A job keeps account of the states that it passes through, so that it need not look after each call.
// It ends at the first error, as a training would.
type job struct {
	orders
	random  *rand.Rand
	step    int
	state   state
	logs    map[string]int
	log     *os.File
	writing string
	hurried bool
}

func must(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

func jobMain(args []string) error {
	j := &job{}
	must(json.Unmarshal([]byte(args[0]), &j.orders))
	j.random = rand.New(rand.NewPCG(j.Seed, uint64(j.LastStep)))
	must(os.Chdir(j.Dir))
	found, err := look(j.Dir)
	must(err)
	j.state = found.State
	j.logs = found.Logs
	j.report(false)
	j.state = j.state.without(hidden)
	resumed, err := styles[j.Style].newest(j.state, j.Suffix)
	must(err)
	j.log = openLog(logName)
	for j.step = resumed + 1; j.step <= j.LastStep; j.step++ {
		j.train()
	}
	j.report(false)
	return j.log.Close()
}

func (j *job) train() {
	j.appendTo(j.log)
	metrics := openLog(metricsName)
	j.appendTo(metrics)
	must(metrics.Close())
	styles[j.Style].save(j, j.step)
	switch {
	case j.step == j.AwaitAt || j.step == j.StopAt:
		j.wait()
	case j.step < j.LastStep && j.random.Float64() < j.Pauses:
		j.pause()
	default:
		return
	}
	// A round may have run meanwhile. It must not have changed what the job sees.
	seen, err := look(j.Dir)
	must(err)
	if !maps.Equal(seen.State.without(hidden), j.state) || !maps.Equal(seen.Logs, j.logs) {
		log.Fatalf("the job made %v and sees %v", view{j.state, j.logs}, seen)
	}
}

func openLog(name string) *os.File {
	file, err := os.OpenFile(name, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o644)
	must(err)
	return file
}

func (j *job) appendTo(file *os.File) {
	const line = 20
	_, err := file.Write(noise[j.logs[file.Name()]:][:line])
	must(err)
	j.logs[file.Name()] += line
}

func (j *job) report(waiting bool) {
	must(json.NewEncoder(os.Stdout).Encode(report{view{j.state, j.logs}, j.writing, waiting}))
}

func (j *job) wait() {
	j.report(true)
	_, err := fmt.Scanln()
	must(err)
}

func (j *job) pause() {
	const beat = 100 * time.Millisecond
	for range 1 + j.random.IntN(int(longestPause/beat)) {
		time.Sleep(beat)
		if j.Chatty {
			j.appendTo(j.log)
		}
	}
}

// changed comes after each call that changes the directory. The job may pause or stop there.
func (j *job) changed() {
	j.report(false)
	switch chance := j.random.Float64(); {
	case j.hurried:
	case j.step == j.StopAt && chance > 0.75:
		j.wait()
	case chance < j.Pauses/6:
		j.pause()
	}
}

func (j *job) withoutPause(work func()) {
	j.hurried = true
	work()
	j.hurried = false
}

func (j *job) write(path string, e entry) {
	data := e.content()
	file, err := os.Create(path)
	must(err)
	_, err = file.Write(data[:len(data)/2])
	must(err)
	if len(data) > 0 {
		j.writing = path
		j.changed()
	}
	_, err = file.Write(data[len(data)/2:])
	must(errors.Join(err, file.Close()))
	j.writing = ""
	j.state[path] = e
	j.changed()
}

func (j *job) mkdir(path string) {
	must(os.Mkdir(path, 0o755))
	j.state[path] = entry{Kind: directory}
	j.changed()
}

// writeDirectory first clears away what a killed job left under that name.
func (j *job) writeDirectory(path string, step int) {
	j.remove(path)
	j.mkdir(path)
	j.write(path+"/model"+j.Suffix, entry{model, step})
	j.write(path+"/optimizer"+j.Suffix, entry{optimizer, step})
}

func (j *job) symlink(step int, path string) {
	j.remove(path)
	must(os.Symlink(stepName(step), path))
	j.state[path] = entry{symlink, step}
	j.changed()
}

func (j *job) link(from, to string) {
	must(os.Link(from, to))
	j.state[to] = j.state[from]
	j.changed()
}

// rename does as mv does. An overlay cannot rename a directory that was there before the job.
func (j *job) rename(from, to string) {
	err := os.Rename(from, to)
	if errors.Is(err, unix.EXDEV) {
		j.mkdir(to)
		for _, path := range slices.Sorted(maps.Keys(j.state)) {
			if filepath.Dir(path) == from {
				j.write(to+"/"+filepath.Base(path), j.state[path])
			}
		}
		j.remove(from)
		return
	}
	must(err)
	j.state.rename(from, to)
	j.changed()
}

func (j *job) remove(path string) {
	if !j.state.has(path) {
		return
	}
	must(os.RemoveAll(path))
	j.state.remove(path)
	j.changed()
}

// rotate keeps one checkpoint only, so that a removal that comes early leaves none.
func (j *job) rotate(step int) {
	for _, path := range slices.Sorted(maps.Keys(j.state)) {
		if old := stepOf(path); old > 0 && old < step && !strings.Contains(path, "/") {
			j.remove(path)
		}
	}
}
