//go:build cluster

// Package cluster tests stagefs under a real Slurm of several nodes and real Apptainer. `make test-cluster` runs it.
package cluster

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"stagefs/test/node"
)

func TestMain(m *testing.M) { node.Main(m) }

const slurmConf = `ClusterName=test
SlurmctldHost=head(127.0.0.1)
SlurmUser=root
AuthInfo=socket=/run/munge/socket
StateSaveLocation=/run/slurm/state
SlurmctldPidFile=/run/slurm/slurmctld.pid
SlurmdPidFile=/run/slurm/%%n.pid
SlurmdSpoolDir=/run/slurm/spool-%%n
SlurmctldLogFile=/run/slurm/slurmctld.log
SlurmdLogFile=/run/slurm/%%n.log
MpiDefault=none
SelectType=select/cons_tres
SlurmdParameters=config_overrides
SchedulerParameters=batch_sched_delay=0,bf_interval=1
MailProg=/bin/true
KillWait=10
Prolog=%[1]s/prolog
Epilog=%[1]s/epilog
TaskProlog=%[1]s/task-prolog
%[2]sPartitionName=all Nodes=ALL Default=YES State=UP
`

// tracking is how Slurm finds and confines a job's processes.
type tracking struct {
	slurmConf, cgroupConf string
	// pause comes before each question to Slurm, which would otherwise keep an emulated processor busy.
	pause time.Duration
}

// byParents leaves the machine's cgroups alone.
var byParents = tracking{slurmConf: `ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
SelectTypeParameters=CR_CPU
PrologFlags=Alloc
`}

// cluster is several slurmd on one machine. Each has a mount namespace, and in it its own
// host name, /run/stagefs, /tmp and local disk; the origin is common to all.
type cluster struct {
	*node.Node
	tracking tracking
	size     int
	slurmds  []int
}

// onCluster runs body with the shipped hooks installed and settings as /etc/stagefs.toml, in
// which ORIGIN stands for the origin. Afterwards no node may be drained, and nothing left.
func onCluster(t *testing.T, settings string, body func(c *cluster)) {
	t.Helper()
	onClusterOf(t, 2, settings, body)
}

// onClusterOf is onCluster with another number of nodes than two.
func onClusterOf(t *testing.T, size int, settings string, body func(c *cluster)) {
	t.Helper()
	onTrackedCluster(t, byParents, size, settings, body)
}

func onTrackedCluster(t *testing.T, how tracking, size int, settings string, body func(c *cluster)) {
	t.Helper()
	node.RunFor(t, 5*time.Minute, func(n *node.Node) {
		n.Need("slurmctld", "slurmd", "sbatch", "munged", "mungekey", "ip")
		n.OwnEtc()
		n.Must(unix.Mount(os.Getenv("NODE_BIN"), "/usr/local/bin", "", unix.MS_BIND, ""))
		n.Must(os.Unsetenv("STAGEFS_CACHE_DIR"))
		settings = strings.ReplaceAll(settings, "ORIGIN", n.Origin) + fmt.Sprintf("\ncache-dir = '%s/$UID'\n", n.Disk)
		n.Must(os.WriteFile("/etc/stagefs.toml", []byte(settings), 0o644))
		c := &cluster{Node: n, tracking: how, size: size}
		t.Cleanup(c.showLogs)
		c.boot()
		body(c)
		c.checkIdleAndClean()
	})
}

func (c *cluster) boot() {
	hooks, err := filepath.Abs("../../packaging/hooks/slurm")
	c.Must(err)
	c.Must(unix.Sethostname([]byte("head")))
	// Slurm's name lookups find nothing on a machine that has only lo.
	c.Sh("/", `echo 127.0.0.1 localhost head $(seq -f n%g "$2") >/etc/hosts.new; mv /etc/hosts.new /etc/hosts
		ip link add v0 type veth peer name v1; ip address add 10.255.0.1/24 dev v0; ip link set v0 up; ip link set v1 up
		mkdir -p /etc/slurm /run/munge /run/slurm/state /run/stagefs; cp -r "$1" /run/slurm/hooks
		mungekey --create --keyfile=/run/munge/key`, hooks, fmt.Sprint(c.size))
	var names []string
	var nodes strings.Builder
	for i := 1; i <= c.size; i++ {
		names = append(names, fmt.Sprint("n", i))
		fmt.Fprintf(&nodes, "NodeName=n%d NodeHostname=head NodeAddr=127.0.0.1 Port=%d CPUs=4 RealMemory=2048\n", i, 17000+i)
	}
	conf := fmt.Sprintf(slurmConf, "/run/slurm/hooks", nodes.String()) + c.tracking.slurmConf
	c.Must(os.WriteFile("/etc/slurm/slurm.conf", []byte(conf), 0o644))
	if c.tracking.cgroupConf != "" {
		c.Must(os.WriteFile("/etc/slurm/cgroup.conf", []byte(c.tracking.cgroupConf), 0o644))
	}
	c.service("munged", "--foreground", "--socket=/run/munge/socket", "--key-file=/run/munge/key", "--seed-file=/run/munge/seed")
	c.Eventually("munged listens", func() bool { _, err := os.Stat("/run/munge/socket"); return err == nil })
	c.service("slurmctld", "-D")
	for _, name := range names {
		c.Must(os.Chmod(c.UserDir("disk-"+name), os.ModeSticky|0o777))
		c.slurmds = append(c.slurmds, c.service("unshare", "--mount", "--uts", "sh", "-ec",
			`hostname "$1"; mount -t tmpfs -o mode=755 run /run/stagefs; mount -t tmpfs tmp /tmp; mount --bind "$2-$1" "$2"; exec slurmd -D -N "$1"`,
			"sh", name, c.Disk))
	}
	c.Eventually("all nodes are idle", c.idle)
}

func (c *cluster) service(name string, args ...string) (pid int) {
	command := c.Command(name, args...)
	command.SysProcAttr.Setsid = true
	c.Must(command.Start())
	return command.Process.Pid
}

func (c *cluster) idle() bool {
	time.Sleep(c.tracking.pause)
	return c.Try("sinfo", "--noheader", "--Node", "--format=%T").Stdout == strings.Repeat("idle\n", c.size)
}

var slurmServices = regexp.MustCompile(`^(munged|slurmctld|slurmd) |slurmscriptd$`)

func (c *cluster) checkIdleAndClean() {
	c.Eventually("all nodes are idle, not drained", c.idle)
	c.Eventually("only Slurm's own processes are left", func() bool {
		for _, line := range node.Processes() {
			if !slurmServices.MatchString(line) {
				return false
			}
		}
		return true
	})
	for _, pid := range c.slurmds {
		if table := string(c.Read(fmt.Sprint("/proc/", pid, "/mountinfo"))); strings.Contains(table, "fuse.stagefs") {
			c.T().Errorf("a mount is left:\n%s", table)
		}
		for _, pattern := range []string{"/run/stagefs/*", "/tmp/stagefs*", c.Disk + "/*/mounts/*"} {
			if left, _ := filepath.Glob(fmt.Sprint("/proc/", pid, "/root", pattern)); len(left) > 0 {
				c.T().Errorf("left behind: %q", left)
			}
		}
	}
}

func (c *cluster) showLogs() {
	if c.T().Failed() {
		c.T().Logf("processes: %v\n%s", node.Processes(), c.Try("sh", "-c", "grep -hiv 'pmix\\|state file' /run/slurm/*.log | sort | tail -n 20; tail -n 20 out/* disk-*/*/stagefs.log").Stdout)
	}
}

// batch is a submitted job.
type batch struct {
	*cluster
	id, log string
}

// submit starts a batch script as a user. It has the origin as $1, and `pause`, which waits for resume.
func (c *cluster) submit(uid int, script string, options ...string) *batch {
	c.T().Helper()
	out := c.UserDir("out")
	c.Must(os.Chmod(out, 0o777))
	command := c.As(uid).Command("sbatch", slices.Concat([]string{"--parsable", "--output=out/%j"}, options, []string{"/dev/stdin", c.Origin})...)
	// A file, because the pipe that Go would make is root's to reopen.
	file, err := os.CreateTemp(c.Root, "script")
	c.Must(err)
	_, err = fmt.Fprintf(file, "#!/bin/sh -e\npause() { echo paused; until test -e %s/$SLURM_JOB_ID.go; do sleep 0.1; done; }\n%s\n", out, script)
	c.Must(err)
	c.Must(file.Chmod(0o644))
	command.Stdin = file
	id := strings.TrimSpace(c.Succeed(command).Stdout)
	return &batch{c, id, filepath.Join(out, id)}
}

func (b *batch) output() string {
	text, _ := os.ReadFile(b.log)
	return string(text)
}

func (b *batch) await(phrase string) *batch {
	b.T().Helper()
	b.Within(time.Minute, fmt.Sprintf("job %s prints %q", b.id, phrase), func() bool { return strings.Contains(b.output(), phrase) })
	return b
}

func (b *batch) resume() *batch {
	b.Must(os.WriteFile(b.log+".go", nil, 0o644))
	return b
}

var unfinished = regexp.MustCompile(`PENDING|CONFIGURING|RUNNING|SUSPENDED|COMPLETING`)

// ends waits for the job and its epilog, checks its last state, and returns its output.
func (b *batch) ends(want string) string {
	b.T().Helper()
	var state string
	b.Within(time.Minute, "job "+b.id+" ends", func() bool {
		time.Sleep(b.tracking.pause)
		// A heterogeneous job has a line for each component.
		states := strings.Fields(b.Exec("squeue", "--noheader", "--states=all", "--format=%T", "--jobs="+b.id).Stdout)
		state = strings.Join(slices.Compact(states), " ")
		return !unfinished.MatchString(state)
	})
	if state != want {
		b.T().Errorf("job %s is %s, not %s:\n%s", b.id, state, want, b.output())
	}
	return b.output()
}
