package jobs

import (
	"os"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"stagefs/test/node"
)

func TestEnvQuotesForAShellAndNotForTaskProlog(t *testing.T) {
	onNode(t, func(n *node.Node) {
		const name = `it's $(touch pwned) "x"`
		n.PutBytes(name+"/file", []byte("data\n"))
		origin, root := n.Origin+"/"+name, "/run/stagefs/5"
		hook(n, "prolog", "5", node.User, origin, "--scratch=4M")
		n.Must(os.Setenv("SLURM_JOB_ID", "5"))
		n.Must(os.Setenv("APPTAINER_BINDPATH", "/opt"))
		binds := strings.Join([]string{"/opt", root, root + origin + ":" + origin, root + "/.scratch"}, ",")

		output := n.Sh(n.UserDir("home"), `eval "$(stagefs env)"; eval "$(stagefs env)"; cat "$STAGEFS_ROOT$1/file"
			printenv TMPDIR APPTAINERENV_TMPDIR APPTAINER_BINDPATH SINGULARITY_BINDPATH; ls`, origin)
		equal(n, "in a shell", output, "data\n"+strings.Repeat(root+"/.scratch\n", 2)+strings.Repeat(binds+"\n", 2))
		mentions(n, n.Sh("/", "stagefs env --task-prolog"), "export APPTAINER_BINDPATH="+binds+"\n")

		n.Must(os.Setenv("APPTAINER_BINDPATH", "/opt\nexport INJECTED=1"))
		result := n.Stagefs("env", "--task-prolog")
		equal(n, "injected lines", strings.Count(result.Stdout, "INJECTED"), 0)
		mentions(n, result.Stdout, "export TMPDIR="+root+"/.scratch\n")
	})
}

func TestEnvDropsWhatOnlyAnotherNodesPrologMade(t *testing.T) {
	onNode(t, func(n *node.Node) {
		hook(n, "prolog", "5", node.User, n.Origin, "--scratch=4M")
		first := n.Stagefs("env", "--job=5").Stdout
		hook(n, "epilog", "5", node.User)
		hook(n, "prolog", "5", node.User, n.Origin, n.Root+"/missing", "--scratch=900T")
		var variables string
		n.Eventually("env finds that an origin is missing", func() bool { // It lets a path pass whose look is slow.
			variables = n.Sh("/", first+`eval "$(stagefs env --job=5)"; printenv TMPDIR APPTAINER_BINDPATH`)
			return !strings.Contains(variables, "/missing")
		})
		equal(n, "variables", variables, "/tmp\n/run/stagefs/5,"+staged(n, "5")+":"+n.Origin+"\n")
	})
}

// No PBS server is at hand, so this calls the scripts with the arguments that its manual gives.
func TestTheShippedPBSScriptsServeAnArrayJob(t *testing.T) {
	onNode(t, func(n *node.Node) {
		want := sum(n.Put("shard", node.MiB))
		// The path stays relative, because a clone under /tmp is hidden by the node's own /tmp.
		scripts := n.Root + "/pbs"
		n.Must(os.CopyFS(scripts, os.DirFS("../../packaging/hooks/pbs")))
		n.Must(unix.Mount(os.Getenv("NODE_BIN"), "/usr/local/bin", "", unix.MS_BIND, ""))
		n.OwnEtc()
		n.Must(os.WriteFile("/etc/stagefs.toml", []byte(
			"origins = ['"+n.Origin+":ro']\nscratch = '4M'\ncache-dir = '"+n.Cache+"'\n"), 0o644))
		const id = "12[3].head.example"
		call := func(script string) {
			cmd := n.As(0).Command(scripts+"/"+script, id, "bin", "bin", "job name")
			cmd.Env = []string{"GORACE=" + os.Getenv("GORACE")}
			equal(n, script+"'s warnings", n.Succeed(cmd).Stderr, "")
		}
		call("prologue")
		equal(n, "mounted", node.Mounted(staged(n, id)), true)
		n.Must(os.Setenv("PBS_JOBID", id))
		profile := string(n.Read(scripts + "/profile.sh"))
		equal(n, "sum", n.Sh("/", profile+`cp "$STAGEFS_ROOT$1/shard" "$TMPDIR"; sha256sum <"$STAGEFS_ROOT/.scratch/shard"`, n.Origin), want)
		call("epilogue")
		leftNothing(n)
	})
}
