package jobs

import (
	"os"
	"testing"

	"golang.org/x/sys/unix"

	"stagefs/test/node"
)

func TestAHomeDirectoryThatHangsOrIsAwayStopsNoJobThatNeedsNothingThere(t *testing.T) {
	for name, trouble := range map[string]node.Net{"hung": {"stall": 1}, "away": {"errno": int(unix.ENOTCONN)}} {
		t.Run(name, func(t *testing.T) {
			onNode(t, func(n *node.Node) {
				data := n.UserDir("data")
				n.Network(trouble)
				defer n.Network(node.Net{"stall": 0, "errno": 0})
				job := n.Command("stagefs", "run", data+":ro", "--scratch=auto", "--", "echo", "ran")
				job.Env = append(job.Environ(), "HOME="+n.Origin, "XDG_CACHE_HOME=", "PATH="+os.Getenv("PATH")+":"+n.Origin+"/bin")
				result := n.Succeed(job)
				equal(n, "the output", result.Stdout, "ran\n")
				mentions(n, result.Stderr, "stagefs.toml", "Any settings in it are ignored")
			})
		})
	}
}
