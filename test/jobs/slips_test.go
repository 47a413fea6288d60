package jobs

import (
	"testing"

	"stagefs/test/node"
)

func TestASlipThatStillWorksGetsAWarningAndTheJobRuns(t *testing.T) {
	onNode(t, func(n *node.Node) {
		for _, c := range []struct{ words, phrases []string }{
			{[]string{n.Origin, "--cache-size=500"}, []string{"--cache-size is 500 bytes", "500G"}},
			{[]string{n.Origin, "--scratch=80000"}, []string{"--scratch is 80000 bytes"}},
			{[]string{n.Origin, "--cache-size=900P"}, []string{"900 PiB", "--cache-dir"}},
			{[]string{n.Backing}, []string{"on this node already"}},
		} {
			result := n.Stagefs(script(n, "echo ran", append(c.words, "--quiet")...)...)
			equal(n, "output", result.Stdout, "ran\n")
			mentions(n, result.Stderr, append(c.phrases, "warning")...)
			n.WaitForNoProcesses()
		}
		equal(n, "warnings for good values", n.Stagefs(script(n, "true", n.Origin, "--scratch=1M", "--cache-size=64M", "--quiet")...).Stderr, "")
		mentions(n, n.Stagefs("mount", n.Backing, n.Mnt).Stderr, "on this node already")
	})
}

func TestAMistypedModeFlagOrCommandGetsItsSpelling(t *testing.T) {
	onNode(t, func(n *node.Node) {
		for typed, meant := range map[string]string{":RO": ":ro", ":Static": ":static", ":readonly": ":ro"} {
			want := `Did you mean "` + n.Origin + meant + `"?`
			mentions(n, n.Try("stagefs", script(n, "true", n.Origin+typed)...).Stderr, want)
			mentions(n, n.Try("stagefs", "mount", n.Origin+typed, n.Mnt).Stderr, want)
		}
		n.Sh(n.Backing, "mkdir odd:RO")
		n.Stagefs(script(n, `touch "$1/odd:RO/file"`, n.Origin+"/odd:RO")...)

		result := n.Try("stagefs", script(n, "true", "--scrach", "1G")...)
		equal(n, "status", result.Code, 2)
		mentions(n, result.Stderr, "the nearest is --scratch")
		equal(n, "version", n.Stagefs("version").Stdout, n.Stagefs("--version").Stdout)
	})
}
