package histories

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"path"
	"slices"
	"strings"
)

// A history is the files that the origin starts with, which have rested, and the calls to make.
type history struct {
	seed      uint64
	blockSize int
	planted   tree
	calls     []call
}

// Several small blocks share a page. A file of large ones spans several read-aheads and chunks of the cache.
const (
	smallBlock = 1500
	largeBlock = 300_000
)

var (
	checkpointNames = []string{"model.pt", "state.pkl"}
	plainNames      = []string{"out.log", "next.tmp"}
)

// usualWeights says how often each operation is tried.
var usualWeights = map[operation]int{
	opStart: 4, opFork: 3, opExit: 1, opKill: 3,
	opOpen: 14, opDup: 2, opClose: 10,
	opWrite: 10, opPwrite: 8, opFtruncate: 2, opFsync: 4, opPread: 8, opFlock: 5, opFcntl: 4,
	opCat: 4, opStat: 2, opTruncate: 1, opRename: 3, opRemove: 1,
	opList: 1, opChdir: 2, opMkdir: 4, opMoveDir: 1,
}

// No history leaves these out.
var essentials = []operation{opStart, opOpen, opWrite, opClose, opMkdir}

// A generator draws calls that make sense on the bare origin. Each history favours a few operations, modes
// and names and leaves out others, which reaches rare states sooner than one even mixture does.
type generator struct {
	*rand.Rand
	operations []operation
	modes      []openMode
	names      []string
	hasPollers bool // processes keep rested files open, and read them often
	world      *world
	calls      []call
}

func pick[T any](g *generator, choices ...T) T { return choices[g.IntN(len(choices))] }

func (g *generator) oneIn(n int) bool { return g.IntN(n) == 0 }

func generate(seed uint64, steps int) history {
	g := &generator{Rand: rand.New(rand.NewPCG(seed, 0))}
	g.chooseMixture()
	h := history{seed: seed, blockSize: smallBlock, planted: g.plant()}
	if g.oneIn(10) {
		h.blockSize = largeBlock
	}
	g.world = newWorld(h.planted)
	for process := range nodeCount + 1 {
		g.add(call{Op: opStart, Process: process, Node: process % nodeCount})
	}
	if g.oneIn(3) {
		g.addCalls(steps / 2)
		g.add(call{Op: opRest})
		g.poll(func(*opening) bool { return true })
	}
	g.addCalls(steps)
	for process := range processCount {
		g.add(call{Op: pick(g, opExit, opKill), Process: process})
	}
	g.readEverything()
	h.calls = g.calls
	return h
}

func (g *generator) chooseMixture() {
	g.hasPollers = g.oneIn(2)
	for _, op := range slices.Sorted(maps.Keys(usualWeights)) {
		factor := pick(g, 0, 1, 1, 2)
		switch {
		case slices.Contains(essentials, op):
			factor = max(factor, 1)
		case op == opPwrite && g.hasPollers:
			factor = 2
		}
		g.operations = append(g.operations, slices.Repeat([]operation{op}, factor*usualWeights[op])...)
	}
	g.modes = []openMode{"r", pick[openMode](g, "w", "w", "w+", "r+")}
	for range 3 {
		g.modes = append(g.modes, pick[openMode](g, "r+", "r+", "w", "w+", "a", "a", "x", "c+"))
	}
	if g.hasPollers {
		g.modes = append(g.modes, "r+", "r+")
	}
	for range 1 + g.IntN(4) {
		g.names = append(g.names, pick(g, slices.Concat(checkpointNames, plainNames)...))
	}
}

func (g *generator) plant() tree {
	planted := tree{}
	for i, name := range g.names {
		if !g.oneIn(4) {
			planted[path.Join(firstDirectory, name)] = strings.Repeat(string(rune('A'+i)), 1+g.IntN(6))
		}
	}
	return planted
}

// add keeps a call if it can be made. It keeps few that fail, since those change nothing.
func (g *generator) add(c call) (kept bool) {
	if !g.world.admits(c) {
		return false
	}
	got := g.world.apply(event{call: c}, takeNoLiberty)
	if got.Errno != 0 && got != refused && !g.oneIn(20) {
		return false
	}
	g.calls = append(g.calls, c)
	return true
}

// addCalls fills the history up to that length. The files have just rested, and only until the first
// write can a reader get a cached one, so readers often come first.
func (g *generator) addCalls(length int) {
	for process := range processCount {
		if g.hasPollers && !g.oneIn(3) {
			reader := call{Op: opOpen, Process: process, Slot: g.IntN(slotCount), Path: g.filePath(), Mode: "r"}
			g.add(reader)
			g.add(call{Op: opPread, Process: process, Slot: reader.Slot, Length: pick(g, 1, maxBlock)})
		}
	}
	for len(g.calls) < length {
		g.addOne(pick(g, g.operations...))
	}
}

// addOne tries several sets of arguments, since few processes have the descriptor that an operation needs.
func (g *generator) addOne(op operation) {
	const tries = 8
	for range tries {
		if c := g.draw(op); g.add(c) {
			g.pollAfter(c)
			return
		}
	}
}

// pollAfter has others look at what a call has written, so that an old answer does not pass unseen.
func (g *generator) pollAfter(c call) {
	if c.Data == "" || !g.hasPollers {
		return
	}
	if g.oneIn(2) {
		g.add(call{Op: opFsync, Process: c.Process, Slot: c.Slot})
	}
	written := g.world.processes[c.Process].slots[c.Slot]
	g.poll(func(o *opening) bool { return o != written && o.file == written.file && !g.oneIn(3) })
}

// poll reads the chosen descriptors from their start.
func (g *generator) poll(chosen func(o *opening) bool) {
	for number, p := range g.world.processes {
		for slot := range slotCount {
			if p != nil && p.slots[slot] != nil && chosen(p.slots[slot]) {
				g.add(call{Op: opPread, Process: number, Slot: slot, Length: pick(g, 1, 2, maxBlock)})
			}
		}
	}
}

func (g *generator) draw(op operation) call {
	c := call{Op: op, Process: g.IntN(processCount), Slot: g.IntN(slotCount)}
	letter := string(rune('a' + len(g.calls)%26))
	switch c.Op {
	case opStart:
		c.Node = g.IntN(nodeCount)
	case opFork:
		c.Child = g.IntN(processCount)
	case opOpen:
		c.Path, c.Mode = g.filePath(), pick(g, g.modes...)
	case opDup:
		c.NewSlot = g.IntN(slotCount)
	case opWrite:
		c.Data = strings.Repeat(letter, 1+g.IntN(2))
	case opPwrite:
		c.Data, c.Offset = strings.Repeat(letter, 1+g.IntN(2)), g.IntN(5)
	case opFtruncate:
		c.Length = g.IntN(5)
	case opPread:
		c.Offset, c.Length = pick(g, 0, 0, 0, 1, 2, 4), pick(g, 1, maxBlock, maxBlock)
	case opFlock, opFcntl:
		c.Lock = pick(g, exclusive, exclusive, shared, unlocked)
	case opCat, opStat, opRemove:
		c.Path = g.filePath()
	case opTruncate:
		c.Path, c.Length = g.filePath(), g.IntN(5)
	case opRename:
		c.Path, c.NewPath = g.filePath(), g.filePath()
	case opList:
		c.Path = pick(g, ".", g.directoryPath())
	case opChdir:
		c.Path = g.directoryPath()
	case opMkdir:
		c.Path = firstDirectory
	case opMoveDir:
		c.Path, c.NewPath = firstDirectory, fmt.Sprint(firstDirectory, len(g.calls))
	}
	return c
}

func (g *generator) directoryPath() string {
	if g.oneIn(4) {
		return pick(g, slices.Sorted(maps.Keys(g.world.directories))...)
	}
	return firstDirectory
}

func (g *generator) filePath() string {
	return path.Join(pick(g, ".", g.directoryPath()), pick(g, g.names...))
}

// readEverything has a new process on each node read each file, so that nothing stays wrong unseen.
func (g *generator) readEverything() {
	for node := range nodeCount {
		g.add(call{Op: opStart, Process: node, Node: node})
		for _, name := range g.names {
			g.add(call{Op: opCat, Process: node, Path: path.Join(firstDirectory, name)})
		}
	}
}
