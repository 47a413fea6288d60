package job

import (
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"time"

	"golang.org/x/sys/unix"

	"stagefs/internal/cli/config"
	"stagefs/internal/cli/job/supervisor"
	"stagefs/internal/cli/job/trees"
	"stagefs/internal/cli/report"
	"stagefs/internal/rpc"
	"stagefs/internal/service/control"
)

// What a task says to the host of its step's mounts, in this order. Only the task that started the host orders.
const (
	orderEvent     = rpc.Event[order]("order")
	joinCall       = rpc.Method[application, admission]("join")
	signalledEvent = rpc.Event[time.Time]("signalled")
	leaveCall      = rpc.Method[report.Ending, farewell]("leave")
)

// warningEvent is what a host tells a task of the prefetch that it has asked for.
const warningEvent = rpc.Event[string]("warning")

// commonPlan is the part of a plan that decides the mounts of the origins and the outputs. Tasks share mounts only if it is equal.
type commonPlan struct {
	Settings      config.Settings // without those that are each task's own
	ZeroTTL       bool            // gob would turn a pointer to zero into nil
	Names         map[string]string
	Wanted, Files []config.Origin
	Trees         []trees.Tree
	Automatic     []string
	Environments  []string `json:"-"` // Those of the first task hold for all.
	Share         *control.ShareSpec
	Lender        lender
	Setuid        string
	Outputs       outputs `json:"-"` // The first task's look at the destination holds for all.
	// Isolation is the form that is wanted if there are no common mounts. For those, the host finds the best.
	Isolation supervisor.Isolation
}

func (p *plan) common(isolation supervisor.Isolation) commonPlan {
	c := commonPlan{
		Settings: p.Settings, ZeroTTL: p.Settings.TTL != nil && *p.Settings.TTL == 0,
		Names: p.names, Wanted: p.wanted, Files: p.files, Trees: p.trees, Automatic: p.automatic, Environments: p.environments,
		Share: p.share, Lender: p.lender, Setuid: p.setuid, Isolation: isolation,
	}
	if p.outputs.staged() || p.destinationIsReadOnly() {
		c.Outputs = p.outputs
	}
	c.Settings.Scratch, c.Settings.SoftScratch, c.Lender.Scratch = nil, false, nil
	c.Settings.Quiet, c.Settings.Warnings, c.Settings.Origins, c.Settings.StageIn = false, nil, nil, nil
	return c
}

// key also covers what the paths mean, which depends on this process's mount namespace and root directory.
func (c commonPlan) key() string {
	hash := sha256.New()
	_ = json.NewEncoder(hash).Encode(c)
	fmt.Fprintf(hash, "%q %q %q", c.Names, c.Settings.CacheDir, c.Outputs.Destination.Path) // JSON loses the bytes that are not UTF-8.
	for _, t := range c.Trees {
		fmt.Fprintf(hash, "%q", t.Source)
	}
	namespace, _ := os.Readlink("/proc/self/ns/mnt")
	var root unix.Stat_t
	_ = unix.Stat("/", &root)
	fmt.Fprintln(hash, namespace, root.Dev, root.Ino)
	return fmt.Sprintf("%x", hash.Sum(nil)[:12])
}

// order brings the listener, and the step's user namespace if it has one already.
type order struct {
	rpc.Descriptors
	Common      commonPlan
	Command     []string // names the traces
	WritesTrace bool
}

// plan is the host's own. It prints nothing, since a task does that for it.
func (o order) plan() *plan {
	c := o.Common
	if c.ZeroTTL {
		c.Settings.TTL = new(time.Duration)
	}
	p := newPlan(Request{Settings: c.Settings, Command: o.Command, Stderr: io.Discard})
	p.names, p.wanted, p.files, p.automatic = c.Names, c.Wanted, c.Files, c.Automatic
	p.share, p.lender, p.setuid, p.writesTrace = c.Share, c.Lender, c.Setuid, o.WritesTrace
	p.outputs, p.trees, p.environments = c.Outputs, c.Trees, c.Environments
	return p
}

// application brings a pipe that reaches its end when both the task's run and its supervisor have ended.
type application struct {
	rpc.Descriptors
	Cores    unix.CPUSet
	Prefetch []string // absolute
}

// admission brings what [supervisor.Namespaces.Files] lists.
type admission struct {
	rpc.Descriptors
	Isolation supervisor.Isolation
	Prefix    string
	Cached    cachedOrigins
	Outputs   outputs
	Writable  bool     // one of the host's origins is
	Warnings  []string // only one task gets them
	Refusal   string   // a [trees.Refusal], in which case the rest is empty
}

// farewell says how the mounts have fared. All but the last task hear only of files that may be damaged.
type farewell struct {
	Origins []sentOutcome
	Scratch []sentOutcome // the task's own
	Last    bool          // the mounts have ended
	Damage  string        // to a tree, which only the last task hears of
	Tasks   int           // how many have used them
}

// sentOutcome is an outcome with its errors as text.
type sentOutcome struct {
	Outcome        report.Outcome
	Err, Unsettled string
}

func send(o report.Outcome) (sent sentOutcome) {
	if o.Err != nil {
		sent.Err = o.Err.Error()
	}
	if o.Unsettled != nil {
		sent.Unsettled = o.Unsettled.Error()
	}
	o.Err, o.Unsettled = nil, nil
	sent.Outcome = o
	return sent
}

func received(outcomes []sentOutcome) (all []report.Outcome) {
	for _, sent := range outcomes {
		if sent.Err != "" {
			sent.Outcome.Err = errors.New(sent.Err)
		}
		if sent.Unsettled != "" {
			sent.Outcome.Unsettled = errors.New(sent.Unsettled)
		}
		all = append(all, sent.Outcome)
	}
	return all
}
