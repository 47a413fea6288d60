package stagein

import (
	"fmt"
	"testing"

	"stagefs/test/node"
)

// hook runs prolog or epilog as root for job 1 of the plain user, and returns its warnings.
func (s site) hook(verb string, args ...string) string {
	s.T().Helper()
	common := []string{verb, "--job=1", "--time-limit=1m", "--cache-dir=" + s.Disk + "/root"}
	if verb == "prolog" {
		common = append(common, fmt.Sprint("--user=", node.User))
	}
	return s.As(0).Stagefs(append(common, args...)...).Stderr
}

const withEnv = `eval "$(stagefs env --job 1)"; `

func TestThePrologsTreesLastUntilTheEpilog(t *testing.T) {
	for _, around := range []string{"alone", "in an origin"} {
		t.Run(around, func(t *testing.T) {
			onSite(t, func(s site) {
				s.putTrees()
				s.change("chmod 700 train; chmod 600 a.tar")
				s.Network(node.Net{"squash_root": 1})
				s.Settle()
				args := s.bothTrees()
				if around != "alone" {
					args = append(args, s.Origin+":ro")
				}
				s.is(s.hook("prolog", args...)+s.hook("prolog", args...), "")
				s.As(0).Stagefs("clean", "--cache-dir", s.Disk+"/root")
				s.is(s.Sh("/", withEnv+`stagefs evict "$STAGEFS_ROOT$1" >/dev/null 2>&1 || :; `+readBoth, s.Origin), bothFiles)

				s.setenv("SLURM_JOB_ID=1")
				for _, words := range [][]string{nil, s.bothTrees(), {"--no-namespace"}} {
					s.fetchesAtMost(0, "a run in the job", func() {
						result := s.run(readBoth, words...)
						s.is(result.Stdout, bothFiles)
						s.omits(result.Stderr, "warning")
					})
				}
				s.is(s.hook("epilog"), "")
				s.leftNothing()
				s.fetchesAtMost(0, "the next job", func() { s.hook("prolog", args...) })
				s.hook("epilog")
				s.says(s.As(0).Stagefs("clean", "--cache-dir", s.Disk+"/root").Stdout, "Removed")
				s.CheckLists(s.Disk + "/root/trees")
				s.CheckHolds(s.Backing+"/train/f", "directory\n")
			})
		})
	}
}

func TestAPrologThatCannotCopyMountsTheDirectoryAndTellsOfTheArchive(t *testing.T) {
	onSite(t, func(s site) {
		s.putTrees()
		s.Put("train/large", 16*node.MiB)
		s.change("head -c 700 /dev/urandom >a.tar")
		s.Settle()
		s.Network(node.Net{"link_mbs": 4})
		s.says(s.hook("prolog", s.bothTrees("--time-limit=4s")...), ":static", "--time-limit", "a.tar")
		result := s.Exec("sh", "-ec", withEnv+`cat "$STAGEFS_ROOT$0/train/f"; test ! -e "$STAGEFS_ROOT$0/data"`, s.Origin)
		s.is(result.Stdout, "directory\n")
		s.says(result.Stderr, "cannot stage in", "a.tar")
		s.hook("epilog")
		s.leftNothing()
	})
}
