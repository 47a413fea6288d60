//go:build vm

package vm

import (
	"strings"
	"testing"
)

// stageOut begins a command line that ends with a quoted script, which runs in $STAGEFS_OUT.
func stageOut(flags string) string {
	return `stagefs run ` + flags + ` --stage-out $ORIGIN/out -- sh -ec 'cd $STAGEFS_OUT; eval "$0"' `
}

// showType prints the type of the working directory's file system.
const showType = `stat -fc %t .`

const overlayType, nfsType, ext4Type = "794c7630", "6969", "ef53"

func (g *guest) expectFailure(script string, phrases ...string) {
	g.Helper()
	output, err := g.try(owner, script)
	for _, phrase := range phrases {
		if err == nil || !strings.Contains(output, phrase) {
			g.Fatalf("%s: want a failure that says %q; got %v: %s", script, phrase, err, output)
		}
	}
}

func TestStageOutResumesAppendsRenamesAndRemoves(t *testing.T) {
	const first = `'` + showType + `; echo 1 >model.pt; echo first >log; mkdir cur step-1; echo 1 >cur/shard; echo 1 >step-1/shard
		ln -s step-1 latest; echo x >draft; chmod 600 model.pt'`
	const second = `'` + showType + `; step=$(($(cat model.pt) + 1)); echo $step >model.pt; echo second >>log; mv draft final
		mkdir tmp step-2; echo $step >tmp/shard; mv cur old; mv tmp cur; rm -r old
		echo $step >step-2/shard; ln -sfn step-2 latest; rm -r step-1; umask 027; echo x >new'`
	type form struct{ flags, firstType, secondType string }
	// Without an overlay, an empty destination is staged in a local directory, and one with files is written directly.
	withNamespace := form{"--quiet", ext4Type, nfsType}
	if (&guest{TB: t}).offersOverlay() {
		withNamespace = form{"--quiet", overlayType, overlayType}
	}
	for name, form := range map[string]form{
		"namespace":    withNamespace,
		"no namespace": {"--quiet --no-namespace", ext4Type, nfsType},
	} {
		t.Run(name, func(t *testing.T) {
			overNFS(t, func(g *guest) {
				g.expect(owner, stageOut(form.flags)+first+" 2>$TRUTH/said || cat $TRUTH/said", form.firstType)
				g.expect(owner, stageOut(form.flags)+second+" 2>$TRUTH/said || cat $TRUTH/said", form.secondType)
				g.expect(owner, "cd $TRUTH/out; echo * $(cat model.pt log cur/shard latest/shard; stat -c %a:%U model.pt new)",
					"cur final latest log model.pt new step-2 2 first second 2 2 600:owner 640:owner")
				g.expectNoLeftovers()
			})
		})
	}
}

func TestStageOutKeepsTheCheckpointOfAKilledWriterAndAnotherNodesFile(t *testing.T) {
	for name, flags := range map[string]string{"namespace": "", "no namespace": "--no-namespace"} {
		t.Run(name, func(t *testing.T) {
			overNFS(t, func(g *guest) {
				g.expectFailure(stageOut(flags)+`'echo ours >table; echo theirs >$TRUTH/out/table'`, "table")
				g.expect(owner, "cd $TRUTH/out; cat table; find . -type f ! -name table | xargs cat", "theirs\nours")

				g.sh(owner, "rm -r $ORIGIN/out")
				g.expectFailure(stageOut(flags)+`'seq 9999 >model.pt; until test -e $TRUTH/out/model.pt; do sleep 1; done
					exec 3>model.pt; echo half >&3; kill -9 $$'`, ".model.pt.partial")
				g.expect(owner, "cd $TRUTH/out; seq 9999 | cmp - model.pt; cat .model.pt.partial", "half")
			})
		})
	}
}

// The server squashes root and checks rights itself, and the job's user namespace cannot show the other user.
func TestStageOutHasTheRightsOfItsUserInASharedDirectory(t *testing.T) {
	overNFS(t, func(g *guest) {
		g.sh(other, "mkdir -m 777 $TRUTH/out; cd $TRUTH/out; echo theirs | tee shared.log >closed; chmod 666 shared.log")
		g.sh(owner, "%s", stageOut("")+`'echo ours >>shared.log; if (echo ours >>closed); then exit 1; fi'`)
		g.expect(owner, "cd $TRUTH/out; echo $(cat shared.log closed; stat -c %a:%U shared.log)", "theirs ours theirs 666:other")
	})
}
