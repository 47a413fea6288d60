package sites

import (
	"os"
	"strings"
	"testing"

	"stagefs/test/node"
)

func TestAutoGivesAContainerWhatItWouldHaveHadAndNothingMore(t *testing.T) {
	inBothForms(t, func(s site, form string) {
		s.putShard()
		s.PutBytes("private/key", []byte("secret\n"))
		s.Settle()
		s.Must(os.Mkdir("/run/stagefs-run", 0o755))
		s.Must(os.Chmod("/run/stagefs-run", os.ModeSticky|0o777))
		// The container reads both files by both of their names, and says what it could.
		launch := ` --no-mount tmp ` + s.Image() + ` /bin/sh -c 'cat "$0"/*/shard "$0"/*/key "$1"/*/shard "$1"/*/key 2>/dev/null; exit 0' "$1" "$STAGEFS_ROOT$1"`
		s.run(`cat "$STAGEFS_ROOT$1/train/shard"`, "--auto", form)
		for start, sees := range map[string]int{
			`cd /; apptainer exec --no-home`:                                         0,
			`cd "$1/train"; apptainer exec --hostname box --containall --no-home`:    0,
			`cd "$1/train"; apptainer exec --no-home`:                                2,
			`cd "$STAGEFS_ROOT$1/train"; apptainer exec --no-home`:                   2,
			`cd /; apptainer exec -C --no-home --bind "$1/train"`:                    2,
			`cd /; apptainer exec -C --no-home --bind="$STAGEFS_ROOT$1/train"`:       2,
			`cd /; APPTAINER_BINDPATH=$1/train:$1/train:ro apptainer exec --no-home`: 2,
		} {
			s.fetchesNothing(start, func() {
				if got := s.run(start+launch, "--auto", form).Stdout; got != strings.Repeat("data\n", sees) {
					t.Errorf("after %s the container read %q", start, got)
				}
			})
		}
		named := s.run(`cd /; apptainer exec -C --no-home`+launch, "--auto", s.Origin+"/train:ro", form)
		s.is(named.Stdout, "data\ndata\n")
	})
}

func TestAutoSkipsAHungMountThatStillAnswersStatfs(t *testing.T) {
	onSite(t, func(s site) {
		s.HideMachinesNetworkMounts()
		s.Network(node.Net{"lazy_statfs": 1, "stall": 1})
		s.says(s.run("true", "--auto").Stderr, "--auto skips", s.Origin)
		s.Network(node.Net{"stall": 0})
	})
}
