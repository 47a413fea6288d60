package node

import (
	"flag"
	"fmt"
	"log"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"
)

// Timeout is when Run takes a test for hung. The longest can need three minutes on two crowded cores with -race.
const Timeout = 4 * time.Minute

// Most tests wait for the simulated network, so more of them than cores can run at once.
const parallelTests = "8"

// Child is a small program that lives in the test binary; see [Node.Child].
type Child struct {
	Name string
	Main func(args []string) error
}

// Main is the whole TestMain of a package that uses Run.
func Main(m *testing.M, children ...Child) {
	for _, child := range children {
		if os.Args[0] == childPrefix+child.Name {
			if err := child.Main(os.Args[1:]); err != nil {
				log.Fatal(err)
			}
			os.Exit(0)
		}
	}
	becomeInit()
	if err := flag.Set("test.parallel", parallelTests); err != nil { // The command line is parsed later.
		log.Fatal(err)
	}
	code := m.Run()
	removePrograms()
	os.Exit(code)
}

// Run runs body on a new node, in a process and namespaces of its own. A test or subtest calls it once.
func Run(t *testing.T, body func(n *Node)) {
	t.Helper()
	RunFor(t, Timeout, body)
}

// RunFor is Run with another time limit.
func RunFor(t *testing.T, limit time.Duration, body func(n *Node)) {
	t.Helper()
	if inside() {
		n := New(t)
		if !wantsRaceDetector(t.Name()) {
			n.WithoutRaceDetector()
		}
		watchdog := time.AfterFunc(limit, func() { n.giveUp(limit) })
		t.Cleanup(func() { watchdog.Stop() })
		body(n)
		return
	}
	t.Parallel()
	if err := usable(); err != nil {
		skip(t, err.Error())
	}
	output, err := os.CreateTemp("", "stagefs-test-")
	if err != nil {
		t.Fatal(err)
	}
	defer output.Close()
	if err := os.Remove(output.Name()); err != nil {
		t.Fatal(err)
	}
	failure := isolate(testArguments(t.Name()), output, output, limit+20*time.Second)
	raw, err := os.ReadFile(fmt.Sprint("/proc/self/fd/", output.Fd()))
	if err != nil {
		t.Fatal(err)
	}
	printed := progressLines.ReplaceAllStringFunc(string(raw), func(line string) string {
		if strings.Contains(line, "--- FAIL: "+t.Name()+"/") {
			return line // It names a subtest that only the sandbox knows.
		}
		return ""
	})
	switch {
	case failure != nil:
		t.Fatalf("%v\n%s", failure, printed)
	case strings.Contains(string(raw), "--- SKIP: "+t.Name()+" "):
		skip(t, strings.TrimSpace(printed))
	case !strings.Contains(string(raw), "--- PASS: "+t.Name()+" "):
		t.Fatalf("the test did not run in its sandbox:\n%s", raw)
	case printed != "":
		t.Log("\n" + printed)
	}
}

var progressLines = regexp.MustCompile(`(?m)^(=== (RUN|PAUSE|CONT|NAME).*|\s*--- (PASS|SKIP|FAIL).*|PASS|FAIL)\n`)

// testArguments selects one test, and passes on the flags that are not the testing package's.
func testArguments(name string) []string {
	levels := strings.Split(name, "/")
	for i, level := range levels {
		levels[i] = "^" + regexp.QuoteMeta(level) + "$"
	}
	// A pattern may pick among the subtests inside the sandbox. An alternative in it would pick other tests too.
	pattern := flag.Lookup("test.run").Value.String()
	if asked := strings.Split(pattern, "/"); len(asked) > len(levels) && !strings.Contains(pattern, "|") {
		levels = append(levels, asked[len(levels):]...)
	}
	args := []string{"-test.v", "-test.run=" + strings.Join(levels, "/")}
	flag.Visit(func(f *flag.Flag) {
		if !strings.HasPrefix(f.Name, "test.") || f.Name == "test.short" {
			args = append(args, "-"+f.Name+"="+f.Value.String())
		}
	})
	return args
}

func skip(t T, reason string) {
	t.Helper()
	if os.Getenv("CI") == "true" {
		t.Fatalf("CI may skip nothing: %s", reason)
	}
	t.Skipf("%s", reason)
}

// NeedRoot skips the test unless it has real root; why says what for.
func (n *Node) NeedRoot(why string) {
	n.t.Helper()
	if !RealRoot() {
		skip(n.t, "needs root for "+why)
	}
}

// Need skips the test unless the programs are on PATH.
func (n *Node) Need(programs ...string) {
	n.t.Helper()
	for _, program := range programs {
		if _, err := exec.LookPath(program); err != nil {
			skip(n.t, "needs "+program+" on PATH; `make deps` installs it")
		}
	}
}

// Program is the whole main of a program, such as a benchmark, that works on a node. It starts
// itself again in the namespaces, with the same arguments, directory and output, and exits.
func Program(limit time.Duration, body func(n *Node)) {
	becomeInit()
	log.SetFlags(0)
	if inside() {
		t := &console{}
		body(New(t))
		t.exit()
	}
	err := usable()
	if err == nil {
		err = isolate(os.Args[1:], os.Stdout, os.Stderr, limit)
	}
	removePrograms()
	if err != nil {
		log.Fatalf("%s: %v", filepath.Base(os.Args[0]), err)
	}
	os.Exit(0)
}
