//go:build cluster

package cluster

import (
	"strings"
	"testing"
	"time"

	"stagefs/test/node"
)

func TestAJobThatReachesItsTimeLimitHasItsOutputsOnTheOrigin(t *testing.T) {
	onCluster(t, withoutHooks, func(c *cluster) {
		const trainer = `sh -ec 'cd "$STAGEFS_OUT"; exec 3>open.log; echo running >&3
			save() { mkdir -p last; for i in $(seq 100); do echo $i >last/$i; done; exit; }
			trap save TERM; sleep 600 & wait'`
		jobs := map[string]*batch{}
		for _, launch := range []string{"exec", "srun"} {
			jobs[launch] = c.submit(node.User, launch+` stagefs run --scratch=32M:soft --stage-out="$1/`+launch+`" -- `+trainer, "--time=1")
		}
		for launch, job := range jobs {
			// Slurm's shortest limit is a minute, and it looks twice a minute.
			c.Within(2*time.Minute, "the time limit is reached", func() bool { return strings.Contains(job.output(), "TIME LIMIT") })
			c.expect(job.ends("TIMEOUT"), "staged out 101 files", 1)
			c.expect(c.Sh(c.BackingPath(launch), "cat open.log last/100; ls -A last | wc -l"), "running\n100\n100\n", 1)
		}
	})
}
