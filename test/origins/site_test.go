//go:build origins

package origins

import (
	"fmt"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"stagefs/test/node"
)

// system is a kind of network file system.
type system struct {
	name string
	// servers and revivable match command lines: of all that an outage stops, and of those that may be killed.
	servers, revivable string
	hasCtime           bool
	locksRefreshData   bool // whoever takes a lock reads what its last holder wrote
}

// site is a running file system with two clients, and one test's directory on it.
type site struct {
	*node.Node
	system
	t    *testing.T
	data string // the servers' own directory
	a, b machine
}

// machine is a client of the file system. Its scripts run as a plain user, in a mount namespace that
// has this client at the node's Origin, so that paths are the same on every machine.
type machine struct {
	n      *node.Node
	client string
	dir    string // the test's, below client and Origin
	cache  string
}

func startSite(t *testing.T, n *node.Node, kind system) site {
	n.StopOrigin()
	layPackages(n)
	s := site{Node: n, system: kind, t: t, data: filepath.Join(n.Root, "servers")}
	n.Must(os.Mkdir(s.data, 0o755))
	s.call("serve")
	s.a.client = s.attach("a")
	s.b.client = s.attach("b")
	return s
}

// layPackages shows the unpacked packages in the sandbox, as if they were installed.
func layPackages(n *node.Node) {
	packages := os.Getenv("ORIGINS_PACKAGES")
	if packages == "" {
		n.T().Fatalf("ORIGINS_PACKAGES is not set: run `make test-origins`")
	}
	n.OwnEtc()
	n.Must(unix.Mount("usr", "/usr", "overlay", 0, "lowerdir=/usr:"+packages+"/usr"))
	n.Exec("cp", "-an", packages+"/etc", "/")
	for _, dir := range []string{"/var/lib", "/var/log", "/tmp"} {
		n.Must(unix.Mount("empty", dir, "tmpfs", 0, "mode=1777"))
	}
}

// call runs one of the system's shell functions. Its output goes to a file, since servers keep that open.
func (s site) call(function string, args ...string) {
	s.t.Helper()
	script, err := filepath.Abs(filepath.Join("systems", s.name+".sh"))
	s.Must(err)
	output := s.Open(filepath.Join(s.Root, "servers.log"), os.O_WRONLY|os.O_CREATE|os.O_APPEND)
	command := s.Command("sh", slices.Concat([]string{"-ec", `. "$0"; "$@"`, script, function}, args)...)
	command.Dir = s.data
	command.Stdout = output
	command.Stderr = output
	if err := command.Run(); err != nil {
		s.t.Fatalf("%s of %s: %v\n%s", function, s.name, err, s.Read(output.Name()))
	}
}

func (s site) attach(name string) (client string) {
	client = s.UserDir("client-" + name)
	s.call("attach", client)
	s.Eventually("the client is mounted", func() bool { return node.Mounted(client) })
	s.awaitService(client)
	s.Must(os.Chown(client, node.User, node.User))
	return client
}

// awaitService writes several files, because each may go to another server.
func (s site) awaitService(client string) {
	s.t.Helper()
	const probe = `mkdir "$0/$1"; for i in $(seq 8); do echo up | dd of="$0/$1/$i" conv=fsync; done`
	s.Within(2*time.Minute, "the file system takes files", func() bool {
		return s.Try("sh", "-ec", probe, client, fmt.Sprint("probe-", time.Now().UnixNano())).Code == 0
	})
}

// forTest is the site with a new directory, and an empty cache on each machine.
func (s site) forTest(t *testing.T) site {
	s.t = t
	s.Node = s.With(t)
	dir := filepath.Base(t.Name())
	s.a = machine{s.Node, s.a.client, dir, filepath.Join(s.Disk, dir+"-a")}
	s.b = machine{s.Node, s.b.client, dir, filepath.Join(s.Disk, dir+"-b")}
	s.As(node.User).Exec("mkdir", filepath.Join(s.a.client, dir))
	s.Eventually("both clients have the test's directory", func() bool { return s.Exists(filepath.Join(s.b.client, dir)) })
	return s
}

// signal sends a signal to the sandbox's processes whose command lines match, and returns them.
func (s site) signal(pattern string, signal unix.Signal) []int {
	s.t.Helper()
	chosen := node.Processes()
	matcher := regexp.MustCompile(pattern)
	maps.DeleteFunc(chosen, func(_ int, line string) bool { return !matcher.MatchString(line) })
	if len(chosen) == 0 {
		s.t.Fatalf("no server matches %q", pattern)
	}
	for pid := range chosen {
		_ = unix.Kill(pid, signal) // A session may end with its parent.
	}
	return slices.Collect(maps.Keys(chosen))
}

// freeze makes the servers silent, until thaw or the end of the test.
func (s site) freeze() (thaw func()) {
	frozen := s.signal(s.servers, unix.SIGSTOP)
	thaw = func() {
		for _, pid := range frozen {
			_ = unix.Kill(pid, unix.SIGCONT) // It may have been killed.
		}
	}
	s.t.Cleanup(thaw)
	return thaw
}

// kill ends the servers that can be revived.
func (s site) kill() {
	killed := s.signal(s.revivable, unix.SIGKILL)
	s.Eventually("the servers have ended", func() bool {
		return !slices.ContainsFunc(killed, func(pid int) bool { return unix.Kill(pid, 0) == nil })
	})
}

// revive returns once both clients are served again.
func (s site) revive() {
	s.call("revive")
	s.awaitService(s.a.client)
	s.awaitService(s.b.client)
}

// rest waits until all files are old enough to be cached.
func (s site) rest() {
	s.Touched()
	s.Settle()
}

// A way is the arguments of `stagefs run`, in which $ORIGIN is the whole file system. With none,
// a script runs on the bare client.
type way []string

var (
	bare     = way(nil)
	writable = way{"$ORIGIN"}
	readOnly = way{"$ORIGIN:ro"}
	static   = way{"$ORIGIN:static"}
)

func (w way) String() string {
	if w == nil {
		return "the bare client"
	}
	return "run " + strings.Join(w, " ")
}

// command prepares a script that runs in the test's directory.
func (m machine) command(how way, script string) *exec.Cmd {
	const enter = `mount --bind "$0" "$1"; shift; exec "$@"`
	user := fmt.Sprint(node.User)
	args := []string{"--mount", "sh", "-ec", enter, m.client, m.n.Origin, "setpriv", "--reuid", user, "--regid", user, "--clear-groups"}
	if how != nil {
		args = append(args, "stagefs", "run", "--cache-dir", m.cache, "--trace-dir=none")
		for _, arg := range how {
			args = append(args, strings.ReplaceAll(arg, "$ORIGIN", m.n.Origin))
		}
		args = append(args, "--")
	}
	return m.n.Command("unshare", append(args, "bash", "-ec", `cd "$0"; `+script, filepath.Join(m.n.Origin, m.dir))...)
}

// run returns the output of a script that must succeed.
func (m machine) run(how way, script string) string {
	m.n.T().Helper()
	return m.n.Succeed(m.command(how, script)).Stdout
}

// start runs a script in the background.
func (m machine) start(how way, script string, variables ...string) *node.Job {
	m.n.T().Helper()
	command := m.command(how, script)
	command.Env = append(command.Environ(), variables...)
	input, err := command.StdinPipe()
	m.n.Must(err)
	job := m.n.NewJob(command, input)
	command.Stdout = job.Output
	command.Stderr = job.Output
	m.n.Must(command.Start())
	return job
}

// expect fails the test unless a script prints that.
func (m machine) expect(how way, script, want string) {
	m.n.T().Helper()
	if got := m.run(how, script); got != want {
		m.n.T().Errorf("with %v, `%s` printed\n%s\nand not\n%s", how, script, got, want)
	}
}

// await waits until a script prints that on the bare client, which may hide another's changes for a while.
func (m machine) await(script, want string) {
	m.n.T().Helper()
	m.n.Within(time.Minute, fmt.Sprintf("on the bare client, `%s` prints %q", script, want), func() bool {
		return m.n.Finish(m.command(bare, script)).Stdout == want
	})
}

// log is what the machine's cache has logged so far.
func (m machine) log() string {
	view := *m.n
	view.Cache = m.cache
	return view.Log()
}
