package sites

import (
	"testing"

	"stagefs/test/node"
)

// The kernel passes no more descriptors once a user has more in transit than the sender's ulimit -n.
func TestAJobStartsWhileItsUserMayPassNoMoreDescriptors(t *testing.T) {
	onSite(t, func(s site) {
		s.Need("/usr/bin/python3")
		s.putShard()
		const crowd = `import resource, socket, subprocess, sys
ours, theirs = socket.socketpair()
socket.send_fds(ours, [b"."], [0] * 200)
resource.setrlimit(resource.RLIMIT_NOFILE, (100, 100))
sys.exit(subprocess.call(sys.argv[1:]))`
		result := s.As(node.OtherUser).Exec("/usr/bin/python3", "-c", crowd,
			"stagefs", "run", s.Origin, "--cache-dir=/tmp/cache", "--cache-size=8M", "--", "cat", s.Origin+"/train/shard")
		s.is(result.Stdout, "data\n")
	})
}
