package jobs

import (
	"os"
	"os/exec"
	"strings"
	"testing"

	"stagefs/test/node"
)

// fasterLine is the summary's line to paste, or empty.
func fasterLine(summary string) string {
	for line := range strings.Lines(summary) {
		if line = strings.TrimSpace(line); strings.HasPrefix(line, "stagefs run ") {
			return line
		}
	}
	return ""
}

// putProject makes two trees of input, and makes the origin slow enough for them to be worth naming.
func putProject(n *node.Node) {
	n.Dataset("it's here/images", 60, 100)
	n.Dataset("it's here/indexed", 60, 100)
	n.Must(exec.Command("chown", "-R", "--reference", n.UserDir("own"), n.Backing).Run())
	n.Settle()
	n.Network(node.Net{"rtt_us": 5000})
}

func TestTheFasterLineRunsTheSameJobAndLeavesWritableWhatItWrote(t *testing.T) {
	onNode(t, func(n *node.Node) {
		putProject(n)
		const work = `cd "$1/it's here"
			cat images/* indexed/d* | wc -c
			echo 100% | tee indexed/index
		`
		first := n.Stagefs(script(n, work, "--auto", "--atomic", "*.a b")...)
		line := fasterLine(first.Stderr)
		mentions(n, line, `s here/images:static'`, "--auto --atomic '*.a b'")
		equal(n, "trees that are made read-only", strings.Count(line, ":static"), 1)
		n.Network(node.Net{"rtt_us": 0})
		equal(n, "the output of the pasted line", n.Exec("sh", "-ec", line).Stdout, first.Stdout)
	})
}

func TestAJobWhoseWritesMayHaveGoneUnseenGetsNoFasterLine(t *testing.T) {
	onNode(t, func(n *node.Node) {
		putProject(n)
		const read = `cat "$1"/*/images/* >/dev/null`
		equal(n, "the line for a job that failed", fasterLine(n.Try("stagefs", script(n, read+"; false", "--auto")...).Stderr), "")
		job := n.Command("stagefs", script(n, read, "--auto")...)
		job.Env = append(job.Environ(), "SLURM_JOB_NUM_NODES=2")
		equal(n, "the line for a job of two nodes", fasterLine(n.Succeed(job).Stderr), "")
	})
}

func TestTheVerdictTellsAJobThatGainedFromOneThatDidNot(t *testing.T) {
	onNode(t, func(n *node.Node) {
		n.Dataset("images", 100, 100)
		n.Settle()
		job := script(n, `for epoch in 1 2 3; do cat "$1"/images/* >/dev/null; done`, n.Origin+":static")
		mentions(n, n.Stagefs(job...).Stderr, "(0% already cached")
		n.Network(node.Net{"rtt_us": 30_000})
		mentions(n, n.Stagefs(job...).Stderr, "(100% already cached", "this job saved about")
		mentions(n, n.Stagefs(script(n, `ls "$1"`, n.Origin)...).Stderr, "this job gained nothing")
	})
}

func TestTheSummarySaysHowToCompileAReadOnlyEnvironmentOnce(t *testing.T) {
	onNode(t, func(n *node.Node) {
		n.Need("python3")
		const packages = "env/lib/python3/site-packages"
		n.PutBytes(packages+"/tool/__init__.py", []byte("answer = 42\n"))
		n.Must(os.Chown(n.BackingPath(packages+"/tool"), node.User, node.User))
		n.Settle()
		summaries := func() (all []string) {
			for _, flag := range []string{n.Origin + "/env:static", "--stage-in=" + n.Origin + "/env"} {
				all = append(all, n.Stagefs(script(n, `cd "$1"/`+packages+`; /usr/bin/python3 -c 'import tool'`, flag)...).Stderr)
			}
			return all
		}
		compile := "-m compileall -qq " + n.Origin + "/" + packages
		for _, summary := range summaries() {
			mentions(n, summary, "bytecode", "python "+compile+"\n")
		}
		n.Exec("sh", "-c", "/usr/bin/python3 "+compile)
		equal(n, "advice after that", strings.Contains(strings.Join(summaries(), ""), "bytecode"), false)
	})
}
