package jobs

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"stagefs/test/node"
)

// fsType prints the type of the mount that holds a path.
const fsType = `fstype() { findmnt -n -o FSTYPE -T "$1" | tail -1; }; `

func TestTheSecondJobFetchesNothingThroughAbsoluteOrRelativePaths(t *testing.T) {
	for name, uid := range map[string]int{"user": node.User, "root": 0} {
		t.Run(name, func(t *testing.T) {
			onNode(t, func(n *node.Node) {
				n = n.As(uid)
				want := sum(n.Put("train/a", 3*node.MiB)) + sum(n.Put("train/b", 5*node.MiB))
				n.Settle()
				once := func() {
					output := n.Sh(n.Origin+"/train", `stagefs run .. -- sh -c 'sha256sum <$STAGEFS_ROOT$0/train/a; sha256sum <b' "$1"`, n.Origin)
					equal(n, "sums", output, want)
				}
				once()
				equal(n, "bytes fetched again", n.Fetched(once), 0)
				equal(n, "processes left when run exits", len(node.Processes()), 0)
				leftNothing(n)
			})
		})
	}
}

func TestTheMountsAreTheJobsAlone(t *testing.T) {
	onNode(t, func(n *node.Node) {
		n.Must(unix.Mount("", "/", "", unix.MS_REC|unix.MS_SHARED, "")) // As systemd has it.
		late := n.UserDir("automount")
		j := n.As(0).StartJob(script(n, fsType+`fstype "$1"; read _; cat `+late+`/file`, n.Origin)...).Await("fuse.stagefs")
		equal(n, "mounts seen outside", strings.Count(string(n.Read("/proc/self/mountinfo")), "fuse.stagefs"), 0)
		n.Must(unix.Mount("late", late, "tmpfs", 0, ""))
		n.Must(os.WriteFile(late+"/file", []byte("mounted later"), 0o644))
		equal(n, "status", j.Send("\n").Await("mounted later").Wait(), 0)
	})
}

func TestTheCommandStartsAsItWouldWithoutRun(t *testing.T) {
	onNode(t, func(n *node.Node) {
		const look = `id -u; id -g; pwd; umask; ulimit -Sn; ulimit -Hn; ls /proc/self/fd; cat <&3; cat <&7; echo "$ODD" "$0"
			grep -E '^(Cap(Inh|Prm|Eff|Amb)|Sig(Ign|Blk)|NoNewPrivs)' /proc/self/status`
		const caller = `umask 027; ulimit -Sn 345; trap '' HUP INT; echo three >3; echo seven >7; export ODD="$1"; shift; "$@" 3<3 7<7`
		home, odd := n.UserDir("home"), "not UTF-8: \xff\nsecond line"
		want := n.Sh(home, caller, odd, "sh", "-c", look, odd)
		mentions(n, want, "345", "seven", odd)
		for _, form := range []string{"--no-namespace=false", "--no-namespace"} {
			equal(n, form, n.Sh(home, caller, odd, "stagefs", "run", n.Origin, form, "--", "sh", "-c", look, odd), want)
		}
	})
}

func TestADescriptorAtTheVeryLimitIsPassedOn(t *testing.T) {
	onNode(t, func(n *node.Node) {
		result := n.Exec("bash", "-ec", `ulimit -n 100; stagefs run origin -- bash -c 'cat <&99' 99< <(echo passed)`)
		equal(n, "output", result.Stdout, "passed\n")
	})
}

func TestSupplementaryGroupsStillOpenFiles(t *testing.T) {
	onNode(t, func(n *node.Node) {
		const project = 4321
		n.PutBytes("shared", []byte("for the project"))
		n.Must(os.Chown(n.Backing+"/shared", 0, project))
		n.Must(os.Chmod(n.Backing+"/shared", 0o660))
		cmd := n.Command("stagefs", script(n, `echo ! >>"$1/shared"; cat "$1/shared"`, n.Origin)...)
		cmd.SysProcAttr.Credential.Groups = []uint32{project}
		equal(n, "contents", n.Succeed(cmd).Stdout, "for the project!\n")
	})
}

func TestTheExitStatusIsTheCommands(t *testing.T) {
	onNode(t, func(n *node.Node) {
		n.Must(os.WriteFile(n.Backing+"/no-interpreter", []byte("exit 9\n"), 0o755))
		n.PutBytes("plain", []byte("exit 0\n"))
		for want, command := range map[int][]string{
			0: {"true"}, 7: {"sh", "-c", "exit 7"}, 9: {n.Origin + "/no-interpreter"}, 126: {n.Origin + "/plain"},
			127: {"no-such-program"}, 137: {"sh", "-c", "kill -KILL $$"}, 255: {"sh", "-c", "exit 255"},
		} {
			result := n.Try("stagefs", append([]string{"run", n.Origin, "--scratch=1M", "--"}, command...)...)
			equal(n, fmt.Sprint(command), result.Code, want)
			if want == 126 || want == 127 {
				mentions(n, result.Stderr, command[0])
			}
		}
		leftNothing(n)
	})
}

func TestAClosedStandardErrorDoesNotChangeTheStatus(t *testing.T) {
	onNode(t, func(n *node.Node) {
		reader, writer, err := os.Pipe()
		n.Must(err)
		n.Must(reader.Close())
		cmd := n.Command("stagefs", script(n, "exit 7", n.Origin)...)
		cmd.Stderr = writer
		_ = cmd.Run()
		equal(n, "status", cmd.ProcessState.ExitCode(), 7)
	})
}

func TestReadOnlyIsForOneOriginAlsoWhenTheyNest(t *testing.T) {
	onNode(t, func(n *node.Node) {
		for _, name := range []string{"data", "data/out", "data/out/frozen", "data-2"} {
			n.UserDir("backing/" + name)
		}
		data := n.Origin + "/data"
		result := n.Stagefs(script(n, fsType+`cd "$1"; for d in data data/out data/out/frozen data-2; do
			echo $d $(fstype $d) $(touch $d/new 2>/dev/null && echo writable); done`,
			data+"/out/frozen:ro", data+"/out", data+":ro", data+"/:ro", data+"-2")...)
		equal(n, "directories", result.Stdout, "data fuse.stagefs\ndata/out fuse.stagefs writable\n"+
			"data/out/frozen fuse.stagefs\ndata-2 fuse.stagefs writable\n")
		leftNothing(n)
	})
}

func TestEveryNameOfAnOriginLeadsToItsMount(t *testing.T) {
	onNode(t, func(n *node.Node) {
		n.PutBytes("set/file", []byte("data\n"))
		link := filepath.Join(n.Root, "a link")
		n.Must(os.Symlink("origin", link))
		for _, form := range []string{"--no-namespace=false", "--no-namespace"} {
			for _, origins := range [][]string{{link + "/set"}, {link, link + "/set", n.Origin + "/set/../set"}} {
				output := n.Stagefs(script(n, fsType+`for d in "$1" "${1%/*}/a link"; do
					cat "$STAGEFS_ROOT$d/set/file"; fstype "$STAGEFS_ROOT$d/set"; done`, append(origins, form)...)...).Stdout
				equal(n, fmt.Sprint(form, origins), output, strings.Repeat("data\nfuse.stagefs\n", 2))
			}
		}
		leftNothing(n)
	})
}

func TestRunInsideRunUsesTheOuterMountAndAddsItsOwn(t *testing.T) {
	onNode(t, func(n *node.Node) {
		want := sum(n.Put("a/file", node.MiB)) + sum(n.Put("b/file", node.MiB)) + "fuse.stagefs\n"
		inner := fsType + `cd "$1"; sha256sum <a/file; sha256sum <b/file; fstype b; touch "$TMPDIR/x"`
		result := n.Stagefs(append([]string{"run", n.Origin + "/a", "--", "stagefs"},
			script(n, inner, n.Origin+"/a", n.Origin+"/b", "--scratch=4M")...)...)
		equal(n, "output", result.Stdout, want)
		mentions(n, result.Stderr, "on a stagefs mount already")
		leftNothing(n)
	})
}

func TestBadInputIsRefusedBeforeTheCommandStarts(t *testing.T) {
	onNode(t, func(n *node.Node) {
		n.PutBytes("file", nil)
		const command = "echo started"
		for phrase, args := range map[string][]string{
			"/missing":          script(n, command, n.Origin, n.Origin+"/missing"),
			"not a directory":   script(n, command, n.Origin+"/file"),
			"empty":             script(n, command, ""),
			"lots":              script(n, command, "--scratch=lots"),
			"--cache-dir":       script(n, command, n.Origin, "--cache-dir="+n.Origin+"/cache"),
			"ORIGIN -- COMMAND": {"run", n.Origin, "echo", "started"},
			"go after --":       {"run", n.Origin, "sh", "-c", command},
			"srun stagefs run " + n.Origin + ":ro --": {"run", n.Origin + ":ro", "--", "/usr/bin/srun", "-n2", "true"},
			"in the script": {"run", n.Origin, "--", "sbatch", "job.sh"},
		} {
			result := n.Try("stagefs", args...)
			if result.Code == 0 || result.Stdout != "" {
				n.T().Errorf("%q: %+v", args, result)
			}
			mentions(n, result.Stderr, phrase)
		}
		leftNothing(n)
	})
}
