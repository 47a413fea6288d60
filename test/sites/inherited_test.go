package sites

import (
	"os"
	"slices"
	"strings"
	"testing"
)

// variables reads the output of `env -0`, less what shells set and the empty STAGEFS_ROOT that stays.
func variables(listing string) string {
	pairs := slices.DeleteFunc(strings.Split(listing, "\x00"), func(pair string) bool {
		name, _, _ := strings.Cut(pair, "=")
		return slices.Contains([]string{"", "_", "PWD", "OLDPWD", "SHLVL"}, name) || pair == "STAGEFS_ROOT="
	})
	slices.Sort(pairs)
	return strings.Join(pairs, "\n")
}

// inheriting runs a command with the variables that `env -0` listed.
func (s site) inheriting(listing string, name string, args ...string) string {
	s.T().Helper()
	command := s.Command(name, args...)
	command.Env = strings.Split(strings.TrimSuffix(listing, "\x00"), "\x00")
	return s.Succeed(command).Stdout
}

func (s site) busyJob(form string) []string {
	s.setenv("TMPDIR=/tmp", "SINGULARITY_BINDPATH=/opt,"+s.Origin)
	return []string{s.Origin, form, "--scratch=4M:soft", "--stage-out=" + s.Origin + "/out"}
}

func inBothForms(t *testing.T, body func(s site, form string)) {
	for name, form := range map[string]string{"in place": "--no-namespace=false", "under a root": "--no-namespace"} {
		t.Run(name, func(t *testing.T) { onSite(t, func(s site) { body(s, form) }) })
	}
}

func TestRunForgetsTheVariablesOfAJobThatItIsNoPartOf(t *testing.T) {
	inBothForms(t, func(s site, form string) {
		job := s.busyJob(form)
		inherited := s.run(`MODELS=$STAGEFS_ROOT$1/models WORK=$TMPDIR/work SINGULARITY_BINDPATH=$SINGULARITY_BINDPATH,/srv env -0`, job...).Stdout
		s.setenv("MODELS="+s.Origin+"/models", "WORK=/tmp/work", "SINGULARITY_BINDPATH=/opt,"+s.Origin+",/srv")
		const list = "unset STAGEFS_UNDO; env -0"
		want := variables(s.Sh(s.Root, list))
		s.is(variables(s.inheriting(inherited, "stagefs", "run", "--", "sh", "-c", list)), want)
		s.is(variables(s.inheriting(inherited, "sh", "-c", `eval "$(stagefs env --job 9)"; env -0`)), want)
		s.inheriting(inherited, "stagefs", "run", s.Origin, "--scratch=4M", "--", "apptainer", "exec", "--no-home", s.Image(), "/bin/sh", "-c", `: >"$TMPDIR/t"`)
	})
}

func TestARunInsideAJobKeepsThatJobsScratch(t *testing.T) {
	inBothForms(t, func(s site, form string) {
		s.run(`touch "$TMPDIR/t"; stagefs run -- sh -c 'test -e "$TMPDIR/t" && test -d "$STAGEFS_OUT"'`, s.busyJob(form)...)
	})
}

func TestASchedulersCommandsGetTheVariablesAndPathsOfAJobWithoutStagefs(t *testing.T) {
	inBothForms(t, func(s site, form string) {
		bin := s.UserDir("slurm")
		for _, name := range []string{"sbatch", "salloc", "srun"} {
			s.Must(os.WriteFile(bin+"/"+name, []byte("#!/bin/sh\nARGUMENTS=$* DIRECTORY=$(pwd -P) exec env -0\n"), 0o755))
		}
		s.setenv("PATH=" + bin + ":" + os.Getenv("PATH"))
		job := s.busyJob(form)
		const keepOutputs = `export STAGEFS_OUT=$1/out APPTAINERENV_STAGEFS_OUT=$1/out SINGULARITYENV_STAGEFS_OUT=$1/out; `
		for _, name := range []string{"sbatch", "srun"} {
			submit := `cd "$STAGEFS_ROOT$1"; ` + name + ` --data="$STAGEFS_ROOT$1/train"`
			s.is(variables(s.run(submit, job...).Stdout), variables(s.Sh("/", keepOutputs+submit, s.Origin)))
		}
		s.is(s.run("command -v bsub || true", job...).Stdout, s.Sh("/", "command -v bsub || true"))
	})
}

func TestAJobForgetsWhatThePrologOfTheJobThatSubmittedItMade(t *testing.T) {
	onSite(t, func(s site) {
		s.hook("prolog", "1", s.Origin, "--scratch=4M")
		inherited := s.Sh("/", `eval "$(stagefs env --job 1)"; SLURM_JOB_ID=2 MODELS=$STAGEFS_ROOT/models env -0`)
		const show = `echo "$STAGEFS_ROOT;$TMPDIR;$APPTAINER_BINDPATH;$MODELS"`
		s.is(s.inheriting(inherited, "stagefs", "run", "--", "sh", "-c", show), ";/tmp;;/models\n")
		s.is(s.inheriting(inherited, "sh", "-c", `eval "$(stagefs env)"; `+show), ";/tmp;;/models\n")
	})
}
