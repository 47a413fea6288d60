package resume

import (
	"bytes"
	"encoding/json"
	"flag"
	"fmt"
	"io"
	"maps"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"stagefs/test/node"
)

var (
	firstSeed = flag.Uint64("seed", 1, "the first seed")
	seedCount = flag.Uint64("seeds", 11, "how many seeds to run")
)

const (
	jobProgram   = "node-child-job" // The test binary is the job when it has this name.
	atomicSuffix = ".pt"
)

func TestMain(m *testing.M) { node.Main(m, node.Child{Name: "job", Main: jobMain}) }

type victim string

const (
	theJob     victim = "the job"
	run        victim = "run"
	everything victim = "everything"
)

// A scenario is all that a seed chooses, but for the job's pauses.
type scenario struct {
	seed       uint64
	style      int
	suffix     string
	chatty     bool
	earlier    int // steps that an earlier job has saved in the destination
	awaitAt    int
	stopAt     int
	roundTrip  time.Duration
	noExchange bool
	full       bool // after the job's first round, the destination takes small files only
	late       bool // and says so only at close, as NFS does
	victim     victim
	signal     unix.Signal
	delay      time.Duration // from the job's stop to the kill
	atChange   bool          // the kill comes sooner if a name in the destination changes
	sameNode   bool
}

func choose(seed uint64) scenario {
	random := rand.New(rand.NewPCG(seed, 0))
	oneIn := func(n int) bool { return random.IntN(n) == 0 }
	s := scenario{
		seed:       seed,
		style:      int(seed % uint64(len(styles))),
		suffix:     []string{atomicSuffix, ".bin"}[random.IntN(2)],
		chatty:     oneIn(2),
		earlier:    random.IntN(3),
		roundTrip:  time.Duration(4+random.IntN(6)) * time.Millisecond,
		noExchange: oneIn(2),
		full:       oneIn(4),
		late:       oneIn(2),
		victim:     []victim{theJob, run, everything}[random.IntN(3)],
		signal:     []unix.Signal{unix.SIGTERM, unix.SIGKILL}[random.IntN(2)],
		delay:      []time.Duration{0, longestPause, time.Duration(random.Int64N(int64(longestPause)))}[random.IntN(3)],
		atChange:   oneIn(2),
		sameNode:   oneIn(2),
	}
	s.awaitAt = s.earlier + 1
	s.stopAt = s.awaitAt + 1 + random.IntN(3)
	return s
}

func (s scenario) killsTheCopier() bool { return s.signal == unix.SIGKILL && s.victim != theJob }

func (s scenario) network() node.Net {
	return node.Net{"rtt_us": int(s.roundTrip.Microseconds()), "stream_mbs": 2, "no_exchange": number(s.noExchange), "write_errno": 0}
}

func (s scenario) quota() node.Net {
	return node.Net{"write_errno": int(unix.EDQUOT), "fail_at": 100 * node.KiB, "late": number(s.late)}
}

func number(on bool) int {
	if on {
		return 1
	}
	return 0
}

func TestAKilledJobLeavesAStateThatItPassedThroughAndTheNextResumes(t *testing.T) {
	for seed := *firstSeed; seed < *firstSeed+*seedCount; seed++ {
		s := choose(seed)
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			node.Run(t, func(n *node.Node) {
				tr := newTrial(t, n.As(node.User), s)
				tr.runEarlierJob()
				tr.runAndKill()
				if s.sameNode {
					tr.resumeOn(tr.Node)
				} else {
					tr.resumeOn(n.Neighbour().As(node.User))
					tr.returnToTheFirstNode()
				}
				if left := tr.Sh(tr.Backing, "find . -name '.stagefs-*'"); left != "" {
					t.Errorf("temporary files are left:\n%s", left)
				}
			})
		})
	}
}

// A trial plays one scenario. Its story is printed if it fails.
type trial struct {
	*node.Node
	scenario
	t       *testing.T
	judge   *judge
	watcher *watcher
	story   strings.Builder
}

func newTrial(t *testing.T, n *node.Node, s scenario) *trial {
	n.Must(os.WriteFile(filepath.Join(n.UserDir("bin"), jobProgram), n.Read("/proc/self/exe"), 0o755))
	t.Setenv("PATH", n.UserDir("bin")+":"+os.Getenv("PATH"))
	n.UserDir("backing/out")
	tr := &trial{Node: n, scenario: s, t: t, judge: newJudge(s)}
	t.Cleanup(func() {
		if t.Failed() {
			t.Logf("-seed=%d -seeds=1: %s, %+v\n%s", s.seed, styles[s.style].name, s, &tr.story)
		}
	})
	return tr
}

func (tr *trial) tell(format string, values ...any) {
	line := fmt.Sprintf(format+"\n", values...)
	if !strings.HasSuffix(tr.story.String(), line) {
		tr.story.WriteString(line)
	}
}

// A process is a job that has been started.
type process struct {
	command    *exec.Cmd
	input      io.Writer
	complaints bytes.Buffer
	waiting    chan struct{} // is closed when the output ends
	reports    []report      // may be read from then on
}

// start runs a job, after the words of a launcher if there are any.
func (tr *trial) start(o orders, launcher ...string) *process {
	o.Seed, o.Style, o.Suffix, o.Chatty = tr.seed, tr.style, tr.suffix, tr.chatty
	argument, err := json.Marshal(o)
	tr.Must(err)
	words := append(launcher, jobProgram, string(argument))
	p := &process{command: tr.Command(words[0], words[1:]...), waiting: make(chan struct{}, 2)}
	p.command.Stderr = &p.complaints
	p.input, err = p.command.StdinPipe()
	tr.Must(err)
	output, err := p.command.StdoutPipe()
	tr.Must(err)
	tr.Must(p.command.Start())
	go p.collect(output)
	return p
}

func (p *process) collect(output io.Reader) {
	defer close(p.waiting)
	for lines := json.NewDecoder(output); ; {
		var r report
		if lines.Decode(&r) != nil {
			return
		}
		p.reports = append(p.reports, r)
		if r.Waiting {
			p.waiting <- struct{}{}
		}
	}
}

func (tr *trial) awaitStop(p *process) {
	if _, stopped := <-p.waiting; !stopped {
		tr.finish(p)
		tr.t.Fatal("the job ended by itself")
	}
}

// finish waits for a job and for all of stagefs to end, and returns the exit status.
func (tr *trial) finish(p *process) int {
	<-p.waiting
	_ = p.command.Wait() // The status is returned.
	tr.WaitForNoProcesses()
	for _, r := range p.reports {
		tr.tell("  job: %v %s", r.State, r.Writing)
	}
	tr.tell("%v\n%s", p.command.ProcessState, &p.complaints)
	return p.command.ProcessState.ExitCode()
}

func stageOut(n *node.Node) (dir string, launcher []string) {
	dir = n.Origin + "/out"
	return dir, []string{"stagefs", "run", "--cache-dir", n.Cache, "--stage-out", dir, "--"}
}

func (tr *trial) check(what string, v view, midRound bool) {
	tr.t.Helper()
	tr.tell("  %s: %v %v", what, v.State.without(temporary), v.Logs)
	if err := tr.judge.check(v, midRound); err != nil {
		tr.t.Fatalf("the property is broken: %v", err)
	}
}

// checkViews judges what the watcher has seen. Each view is what a kill of stagefs would have left at that moment.
func (tr *trial) checkViews() (last view) {
	tr.t.Helper()
	last = tr.watcher.now()
	for _, v := range tr.watcher.take() {
		tr.check("destination", v, true)
	}
	return last
}

func (tr *trial) stepOf(v view) int {
	step, _ := styles[tr.style].newest(v.State.without(hidden), tr.suffix)
	return step
}

// runEarlierJob works without stagefs.
func (tr *trial) runEarlierJob() {
	p := tr.start(orders{Dir: tr.BackingPath("out"), LastStep: tr.earlier})
	if tr.finish(p) != 0 {
		tr.t.Fatal("the job fails without stagefs")
	}
	tr.watcher = watch(tr.BackingPath("out"))
	tr.watcher.now()
}

func (tr *trial) runAndKill() {
	tr.Network(tr.network())
	dir, launcher := stageOut(tr.Node)
	p := tr.start(orders{Dir: dir, Pauses: 0.7, AwaitAt: tr.awaitAt, StopAt: tr.stopAt, LastStep: tr.stopAt}, launcher...)
	tr.awaitStop(p)
	// Without this wait, a copier that did nothing until the end would pass.
	tr.Eventually("a checkpoint arrives while the job runs", func() bool { return tr.stepOf(tr.watcher.now()) == tr.awaitAt })
	if tr.full {
		tr.Network(tr.quota())
	}
	_, err := fmt.Fprintln(p.input)
	tr.Must(err)
	tr.awaitStop(p)
	tr.awaitTheMoment()
	tr.tell("at the kill: %v", tr.watcher.now().State.without(temporary))
	tr.kill(p)
	if tr.finish(p) == 0 {
		tr.t.Error("the killed job has succeeded")
	}
	tr.judge.learn(p.reports)
	tr.check("after the kill", tr.checkViews(), tr.killsTheCopier())
}

func (tr *trial) awaitTheMoment() {
	before := tr.watcher.now().State.without(hidden)
	for deadline := time.Now().Add(tr.delay); time.Now().Before(deadline); time.Sleep(lookEvery) {
		if tr.atChange && !maps.Equal(tr.watcher.now().State.without(hidden), before) {
			return
		}
	}
}

func (tr *trial) kill(p *process) {
	victims := node.Processes()
	maps.DeleteFunc(victims, func(pid int, line string) bool {
		return tr.victim == run && pid != p.command.Process.Pid || tr.victim == theJob && !strings.HasPrefix(line, jobProgram)
	})
	if tr.signal == unix.SIGKILL {
		tr.KillAll(victims)
		return
	}
	for pid := range victims {
		_ = unix.Kill(pid, tr.signal) // It may have ended with another.
	}
}

func (tr *trial) resumeOn(n *node.Node) {
	tr.Network(tr.network()) // The quota has been raised.
	n.Network(tr.network())
	stillMidRound := tr.killsTheCopier() && !tr.sameNode
	if left := tr.watcher.now().State; stillMidRound && left.has(previousName) && !left.has("cur") {
		tr.Sh(tr.BackingPath("out"), "mv "+previousName+" cur") // No other node can know of the swap, so the user mends it.
	}
	dir, launcher := stageOut(n)
	p := tr.start(orders{Dir: dir, Pauses: 0.25, LastStep: tr.stopAt + 1}, launcher...)
	if tr.finish(p) != 0 {
		tr.t.Fatal("the next job has failed")
	}
	// What the job found is judged by a copy of the judge, which knows nothing of the job's own states yet.
	atStart := *tr.judge
	atStart.arrived = maps.Clone(atStart.arrived)
	if err := atStart.check(p.reports[0].view, stillMidRound); err != nil {
		tr.t.Fatalf("the property is broken in what the next job found: %v", err)
	}
	tr.judge.learn(p.reports)
	got, want := tr.checkViews(), p.reports[len(p.reports)-1]
	if !maps.Equal(got.State.without(hidden), want.State) || !maps.Equal(got.Logs, want.Logs) {
		tr.t.Fatalf("the next job ended with %v, and the destination is %v", want.view, got)
	}
}

// returnToTheFirstNode lets stagefs deliver what was left there, which is older than what the destination has now.
func (tr *trial) returnToTheFirstNode() {
	_, launcher := stageOut(tr.Node)
	tr.tell("back on the first node:\n%s", tr.Exec(launcher[0], append(launcher[1:], "true")...).Stderr)
	tr.WaitForNoProcesses()
	tr.check("at the end", tr.checkViews(), false)
}
