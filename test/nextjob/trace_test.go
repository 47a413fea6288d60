package nextjob

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"stagefs/test/node"
)

const scatteredFiles = 40

// scatteredStart makes a tree, and returns a script that reads one file in each of its directories
// in turn. Nothing but a trace can tell which will be next.
func scatteredStart(n *node.Node) (script string) {
	names := tree(n, scatteredFiles, 4)
	var list string
	for i := range scatteredFiles {
		list += names[(i*17)%scatteredFiles*4+i%4] + "\n"
	}
	// A trace leaves out the files that the command line names.
	path := filepath.Join(n.UserDir("lists"), "start")
	n.Must(os.WriteFile(path, []byte(list), 0o644))
	return "xargs cksum <" + path
}

func traces() []string {
	paths, _ := filepath.Glob(os.Getenv("HOME") + "/.cache/stagefs/traces/*")
	return paths
}

func theTrace(n *node.Node) string {
	n.T().Helper()
	paths := traces()
	if len(paths) != 1 {
		n.T().Fatalf("the traces are %q", paths)
	}
	return paths[0]
}

func TestANewNodeFetchesWhatTheLastStartReadInParallelAndLittleElse(t *testing.T) {
	t.Parallel()
	for _, mode := range []string{":ro", ":static"} {
		t.Run(mode, func(t *testing.T) {
			onNode(t, func(n *node.Node) {
				script := scatteredStart(n)
				runJob(n, mode, script+"; : --seed 1")
				written := n.Stat(theTrace(n))
				moveToANewNode(n)
				n.StartOrigin(node.Net{"rtt_us": roundTrip, "attr_ms": 1000})
				traced := runJob(n, mode, script+"; : --seed 2")
				traced.inParallel(n)
				traced.atMost(n, "read_bytes", scatteredFiles*fileSize*3/2)
				if now := n.Stat(theTrace(n)); now.Ino != written.Ino {
					t.Error("a trace that had not changed was written again")
				}
			})
		})
	}
}

func TestATraceThatIsDamagedOrOutOfDateFailsNoJob(t *testing.T) {
	onNode(t, func(n *node.Node) {
		script := scatteredStart(n) + " 2>&1 || :"
		runJob(n, ":ro", script)
		trace := theTrace(n)
		whole := n.Read(trace)
		flipped := append([]byte(nil), whole...)
		flipped[len(flipped)/2] ^= 0x10
		for _, damaged := range [][]byte{nil, whole[:len(whole)/2], flipped, node.Random(64 * KiB), whole} {
			n.Must(os.WriteFile(trace, damaged, 0o600))
			moveToANewNode(n)
			runJob(n, ":ro", script)
		}

		change(n, `rm -r class-000; mv class-001 moved; ln -s moved class-001; rm -r class-002; touch class-002
			for file in class-003/*; do rm $file; mkdir $file; done; chmod 0 class-004`)
		moveToANewNode(n)
		runJob(n, ":ro", script)

		for _, odd := range []string{"mkfifo", "mkdir"} {
			n.Sh("/", `rm -r "$1"; `+odd+` "$1"`, trace)
			runJob(n, ":ro", script)
		}
	})
}

func TestAHomeDirectoryThatIsReadOnlyFullOrMissingFailsNoJob(t *testing.T) {
	onNode(t, func(n *node.Node) {
		script, home := scatteredStart(n), os.Getenv("HOME")
		n.Must(unix.Mount("home", home, "tmpfs", unix.MS_RDONLY, "mode=777"))
		runJob(n, ":ro", script)

		n.Must(unix.Mount("home", home, "tmpfs", 0, "mode=777,size=4k"))
		n.Sh(home, "head -c 4096 /dev/zero > quota")
		runJob(n, ":ro", script)
		if left := n.Sh(home, "find . -type f"); left != "./quota\n" {
			t.Errorf("a full home directory holds:\n%s", left)
		}

		n.Must(os.Unsetenv("HOME"))
		runJob(n, ":ro", script)
	})
}

func TestOnlyRankZeroWritesATraceAndOnlyWhereItIsTold(t *testing.T) {
	onNode(t, func(n *node.Node) {
		script, elsewhere := scatteredStart(n), n.UserDir("elsewhere")
		runJob(n, ":ro", script, noTrace)
		n.Must(os.Setenv("SLURM_PROCID", "1"))
		runJob(n, ":ro", script)
		n.Must(os.Setenv("SLURM_PROCID", "0"))
		runJob(n, ":ro", script, "--trace-dir="+elsewhere)
		if paths := traces(); len(paths) != 0 {
			t.Errorf("the home directory holds %q", paths)
		}
		if names := n.List(elsewhere); len(names) != 1 || !strings.HasSuffix(names[0], ".trace") {
			t.Errorf("--trace-dir holds %q", names)
		}
	})
}

func TestATaskDoesNotFetchTheInputOfTheTaskBefore(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		read string
		size int
	}{
		"named":    {"cksum input/sample_%d", 3 * node.MiB},
		"streamed": {"task=%d; cksum input/sample_$task", 8 * node.MiB},
	} {
		t.Run(name, func(t *testing.T) {
			onNode(t, func(n *node.Node) {
				n.Put("input/sample_1", c.size)
				n.Put("input/sample_2", c.size)
				start := scatteredStart(n)
				task := func(number int) string { return fmt.Sprintf(c.read, number) + "; " + start }
				runJob(n, ":ro", task(1))
				theTrace(n)
				moveToANewNode(n)
				runJob(n, ":ro", task(2)).atMost(n, "read_bytes", c.size*3/2)
			})
		})
	}
}
