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
			jobs[launch] = c.submit(node.User, launch+` stagefs run --stage-out="$1/`+launch+`" -- `+trainer, "--time=1")
		}
		for launch, job := range jobs {
			// Slurm's shortest limit is a minute, and it looks twice a minute.
			c.Within(2*time.Minute, "the time limit is reached", func() bool { return strings.Contains(job.output(), "TIME LIMIT") })
			c.expect(job.ends("TIMEOUT"), "staged out 101 files", 1)
			c.expect(c.Sh(c.BackingPath(launch), "cat open.log last/100; ls -A last | wc -l"), "running\n100\n100\n", 1)
		}
	})
}

func TestRanksOnTwoNodesShareOneDestinationOrHaveOneEach(t *testing.T) {
	onCluster(t, withoutHooks, func(c *cluster) {
		output := c.submit(node.User, `srun stagefs run --stage-out "$1/shared" -- sh -ec 'cd "$STAGEFS_OUT"
				mkdir -p tmp; echo $SLURM_PROCID >tmp/$SLURM_PROCID
				if test $SLURM_PROCID = 0; then until test $(ls tmp | wc -l) = 4; do sleep 0.1; done; mv tmp step-1; fi'
			srun stagefs run --stage-out "$1/node-%n" -- sh -ec 'cd "$STAGEFS_OUT"; stat -fc %T .; echo $SLURM_PROCID >>ranks'`,
			"--nodes=2", "--ntasks-per-node=2").ends("COMPLETED")
		c.expect(output, "overlayfs\n", 4)
		c.expect(c.Sh(c.Backing, "echo shared/*/* / $(sort node-0/ranks) / $(sort node-1/ranks)"),
			"shared/step-1/0 shared/step-1/1 shared/step-1/2 shared/step-1/3 / 0 1 / 2 3\n", 1)
	})
}
