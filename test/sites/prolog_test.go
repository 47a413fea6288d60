package sites

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"stagefs/test/node"
)

func TestAJobWhoseNamespaceIsOlderThanThePrologReadsTheOrigin(t *testing.T) {
	onSite(t, func(s site) {
		s.putShard()
		holder := s.As(0).Command("unshare", "--mount", "--propagation=private", "sleep", "600")
		s.Must(holder.Start())
		s.Eventually("the job's namespace is made", func() bool { return strings.HasPrefix(node.Processes()[holder.Process.Pid], "sleep") })
		s.hook("prolog", "1", s.Origin, "--scratch=4M")
		s.setenv("SLURM_JOB_ID=1", "TMPDIR=/tmp")
		result := s.As(0).Exec("nsenter", "--mount", fmt.Sprint("--target=", holder.Process.Pid), "--setuid=2", "--setgid=2", "sh", "-ec",
			`eval "$(stagefs env)"; cat "$STAGEFS_ROOT$0/train/shard"; echo "$TMPDIR $APPTAINER_BINDPATH"
			stagefs run "$0" -- cat "$0/train/shard"`, s.Origin)
		s.is(result.Stdout, "data\n/tmp "+s.Origin+"\ndata\n")
		s.says(result.Stderr, "uncached", "Shared=true")
	})
}

func TestRunUsesThePrologsCacheAndScratch(t *testing.T) {
	onSite(t, func(s site) {
		s.putShard()
		s.hook("prolog", "1", s.Origin, "--scratch=8M")
		s.Exec("cat", "/run/stagefs/1"+s.Origin+"/train/shard")
		s.setenv("SLURM_JOB_ID=1")
		for _, words := range [][]string{
			{s.Origin}, {s.Origin + "/train:ro"}, {s.Origin + ":static"}, {}, {s.Origin, "--no-namespace"}, {s.Origin + "/train", "--no-namespace"},
		} {
			s.fetchesNothing(fmt.Sprint("run ", words), func() {
				result := s.run(`cat "$STAGEFS_ROOT$1/train/shard"; echo "$TMPDIR"`, append(words, "--scratch=8M")...)
				s.is(result.Stdout, "data\n/run/stagefs/1/.scratch\n")
				s.says(result.Stderr, "the cluster made")
				s.omits(result.Stderr, "warning")
			})
		}
		s.fetchesNothing("a relative path", func() { s.is(s.Sh(s.Origin+"/train", "stagefs run . -- cat shard"), "data\n") })
		s.fetchesNothing("a single file", func() { s.is(s.run(`cat "$1/train/shard"`, s.Origin+"/train/shard:ro").Stdout, "data\n") })
		s.Put("ahead", node.MiB)
		s.Settle()
		s.run(`until report=$(stagefs status --json "$1/ahead") || exit; echo "$report" | grep -q '"cached_bytes": 1048576'; do sleep 0.1; done`, s.Origin, "--prefetch="+s.Origin+"/ahead")
		s.run(`echo saved >"$1/train/model.pt"`, s.Origin)
		s.CheckHolds(s.Backing+"/train/model.pt", "saved\n")
		s.says(s.run(`! touch "$1/train/made"`, s.Origin+":ro").Stderr, "Read-only file system")
		if s.Exists(s.Cache) {
			t.Error("run made a cache of its own")
		}
		s.is(s.Sh("/run/stagefs/1"+s.Origin, "cat train/shard"), "data\n")
		s.is(s.hook("epilog", "1"), "")
		s.WaitForNoProcesses()
	})
}

func TestRunMakesItsOwnMountWhereThePrologsWouldNotDo(t *testing.T) {
	onSite(t, func(s site) {
		s.putShard()
		s.hook("prolog", "1", s.Origin+"/train:ro", "--scratch=4M")
		s.Exec("cat", "/run/stagefs/1"+s.Origin+"/train/shard")
		s.setenv("SLURM_JOB_ID=1")
		s.fetchesNothing("an origin above the prolog's", func() { s.run(`cat "$1/train/shard"`, s.Origin+":ro") })
		for _, words := range [][]string{{s.Origin + "/train"}, {s.Origin + "/train:ro", "--ttl=0s"}, {s.Origin + "/train:ro", "--timeout=5s"}} {
			s.omits(s.run(`cat "$1/train/shard"`, words...).Stderr, "the cluster made")
		}
		s.run(`head -c 6M /dev/zero >"$TMPDIR/large"`, "--scratch=8M")
		binds := s.Sh("/", `eval "$(stagefs env)"; stagefs run "$1/train" -- printenv APPTAINER_BINDPATH`, s.Origin)
		s.omits(binds, "/run/stagefs/1"+s.Origin)

		s.KillAll(node.Processes())
		s.WaitForNoProcesses()
		s.Eventually("run leaves the dead mount alone", func() bool { // It lets a path pass whose look is slow.
			return s.Try("stagefs", "run", s.Origin+"/train:ro", "--", "cat", s.Origin+"/train/shard").Stdout == "data\n"
		})
	})
}

func TestRunBorrowsNoMountThatTrustsItsNamesForLongerThanWasAsked(t *testing.T) {
	onSite(t, func(s site) {
		s.putShard()
		s.hook("prolog", "1", s.Origin+":static")
		s.setenv("SLURM_JOB_ID=1")
		const read = `cat "$STAGEFS_ROOT$1/train/shard"`
		s.says(s.run(read, s.Origin+":static").Stderr, "the cluster made")
		s.says(s.run(read).Stderr, "the cluster made")
		s.PutBytes("train/shard", []byte("edit\n"))
		for _, words := range [][]string{{s.Origin + ":ro"}, {s.Origin + ":ro", "--no-namespace"}, {"--ttl=1m"}} {
			s.is(s.run(read, words...).Stdout, "edit\n")
		}
	})
}

func TestCopiesAndEditsOnABorrowedMountOpenAFileToNobodyNew(t *testing.T) {
	onSite(t, func(s site) {
		s.Need("setfacl", "getfacl")
		s.Sh(s.Backing, "echo secret >table; chmod 600 table; setfacl -m u:4242:rw table")
		rights := s.Sh(s.Backing, "getfacl table")
		s.hook("prolog", "1", s.Origin)
		s.setenv("SLURM_JOB_ID=1")
		s.says(s.run(`cd "$1"; cp -a table copy; sed -i s/e/E/ table`, s.Origin).Stderr, "the cluster made")
		s.is(s.Sh(s.Backing, "getfacl table"), rights)
		s.is(s.Sh(s.Backing, "stat -c %a copy"), "600\n")
	})
}

func TestABorrowedMountComesBackAfterAnOutageDetachesIt(t *testing.T) {
	onSite(t, func(s site) {
		s.putShard()
		s.StartOrigin(node.Net{"attr_ms": 0})
		s.hook("prolog", "1", s.Origin+":ro")
		s.setenv("SLURM_JOB_ID=1")
		steps := s.UserDir("steps")
		job := s.Command("stagefs", "run", s.Origin+"/train:ro", "--", "sh", "-ec", `cd "$1"
			bound() { grep -q " $0 fuse.stagefs ro" /proc/self/mounts; }
			bound; touch ready; until test -e away; do sleep 0.05; done
			while bound; do ls "$0" || sleep 0.05; done; touch dropped; until bound; do sleep 0.05; done`, s.Origin+"/train", steps)
		s.Must(job.Start())
		s.Eventually("the job is ready", func() bool { return s.Exists(steps + "/ready") })
		s.Network(node.Net{"lookup_errno": int(unix.ENOTCONN)})
		// An ls that was already inside the mount would wait for the origin, and drop nothing.
		s.Sh(steps, "touch away")
		s.Eventually("the mount is dropped", func() bool { return s.Exists(steps + "/dropped") })
		s.Network(node.Net{"lookup_errno": 0})
		s.Must(job.Wait())
	})
}

func TestATaskOfAHeterogeneousJobFindsItsComponentsMounts(t *testing.T) {
	onSite(t, func(s site) {
		s.hook("prolog", "11", s.Origin, "--scratch=4M")
		want := s.Stagefs("env", "--job=11").Stdout
		s.setenv("SLURM_JOB_ID=10", "SLURM_JOB_ID_HET_GROUP_0=10", "SLURM_JOB_ID_HET_GROUP_1=11")
		s.setenv("TMPDIR=/run/stagefs/10/.scratch", "APPTAINER_BINDPATH=/run/stagefs/10,/run/stagefs/10"+s.Origin+":"+s.Origin)
		s.is(s.Stagefs("env").Stdout, want)
		s.is(s.Stagefs("env", "--job=12").Stdout, "export STAGEFS_ROOT=\nexport APPTAINER_BINDPATH=\nexport TMPDIR=/tmp\n")
	})
}

func TestAServerCarriesItsJobsID(t *testing.T) {
	onSite(t, func(s site) {
		environment := func(word string) []string {
			pids := node.Running(word)
			if len(pids) != 1 {
				t.Fatalf("the processes of kind %s are %v", word, pids)
			}
			return strings.Split(string(s.Read(fmt.Sprint("/proc/", pids[0], "/environ"))), "\x00")
		}
		carries := func(pairs ...string) {
			t.Helper()
			for _, pair := range pairs {
				if !slices.Contains(environment("server"), pair) || slices.Contains(environment("daemon"), pair) {
					t.Errorf("%s should be in the server's %q, and not in the daemon's %q", pair, environment("server"), environment("daemon"))
				}
			}
		}
		s.hook("prolog", "7.head", s.Origin)
		carries("PBS_JOBID=7.head", "SLURM_JOB_ID=7.head", "LSB_JOBID=7.head", "JOB_ID=7.head")
		first := node.Running("server")[0]
		s.Must(unix.Kill(first, unix.SIGKILL))
		s.Eventually("the server is replaced", func() bool { now := node.Running("server"); return len(now) == 1 && now[0] != first })
		carries("PBS_JOBID=7.head")
		s.hook("epilog", "7.head")
		s.WaitForNoProcesses()

		s.Must(unix.Mount("sys", "/sys/fs", "tmpfs", 0, "mode=755"))
		s.Must(os.Mkdir("/sys/fs/lustre", 0o755))
		s.Must(os.WriteFile("/sys/fs/lustre/jobid_var", []byte("SITE_JOB\n"), 0o644))
		s.setenv("LSB_JOBID=8", "SITE_JOB=eight")
		s.Must(s.Command("stagefs", "run", s.Origin, "--", "sh", "-c", "touch /tmp/ready; exec sleep 600").Start())
		s.Eventually("the job has started", func() bool { return s.Exists("/tmp/ready") && len(node.Running("daemon")) == 1 })
		carries("LSB_JOBID=8", "SITE_JOB=eight")
	})
}
