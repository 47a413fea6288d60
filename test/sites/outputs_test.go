package sites

import (
	"os"
	"testing"
)

func TestAContainerWritesToTheDestinationByEachOfItsNames(t *testing.T) {
	inBothForms(t, func(s site, form string) {
		s.Sh(s.Backing, "mkdir out; ln -s out link")
		for _, round := range []string{"empty", "filled"} {
			s.Stagefs("run", s.Origin+"/out:ro", form, "--stage-out="+s.Origin+"/link", "--", "apptainer", "exec", "--cleanenv", "--containall", "--no-home", s.Image(),
				"/bin/sh", "-ec", `echo $1 >"$STAGEFS_OUT/$1-1"; echo $1 >"$0/out/$1-2"; echo $1 >"$0/link/$1-3"`, s.Origin, round)
			s.is(s.Sh(s.Backing, `cat out/$1-1 out/$1-2 out/$1-3 | uniq -c | xargs`, round), "3 "+round+"\n")
		}
	})
}

func TestAJobInsideAContainerStagesOut(t *testing.T) {
	onSite(t, func(s site) {
		s.WithoutRaceDetector() // The image has no C library for it.
		s.Sh(s.Backing, "mkdir out; echo old >out/old")
		s.Sh(s.Root, `apptainer exec --no-home -B "$1,$2,$(command -v stagefs):/bin/stagefs" "$3" \
			/bin/stagefs run --stage-out "$1/out" -- /bin/sh -ec 'cd "$STAGEFS_OUT"; echo new >>old'`, s.Origin, s.Disk, s.Image())
		s.CheckHolds(s.BackingPath("out/old"), "old\nnew\n")
	})
}

func TestOutputsAreStagedBesideAPrologsScratch(t *testing.T) {
	onSite(t, func(s site) {
		s.hook("prolog", "7", s.Origin, "--scratch=8M")
		s.setenv("SLURM_JOB_ID=7", "TMPDIR=")
		said := s.run(`stat -fc %T "$TMPDIR" "$1/out"; echo 1 >"$TMPDIR/t"; mv "$TMPDIR/t" "$1/out"`, "--stage-out="+s.Origin+"/out")
		s.is(said.Stdout, "fuseblk\noverlayfs\n")
		s.CheckHolds(s.BackingPath("out/t"), "1\n")
		s.hook("epilog", "7")
	})
}

func TestWorkThatTheSchedulerStartsIsGivenTheDestinationItself(t *testing.T) {
	inBothForms(t, func(s site, form string) {
		bin := s.UserDir("slurm")
		for _, name := range []string{"sbatch", "salloc", "srun"} {
			s.Must(os.WriteFile(bin+"/"+name, []byte("#!/bin/sh\nexec \"$@\"\n"), 0o755))
		}
		s.setenv("PATH=" + bin + ":" + os.Getenv("PATH"))
		out := s.Origin + "/out"
		said := s.run(`cd "$STAGEFS_OUT"; export LOGS=$STAGEFS_OUT/logs
			srun stagefs run -- sh -c 'echo "$STAGEFS_OUT" "$LOGS" "$0" "$(pwd -P)"' "$STAGEFS_OUT/model"`, form, "--stage-out="+out)
		s.is(said.Stdout, out+" "+out+"/logs "+out+"/model "+out+"\n")
	})
}
