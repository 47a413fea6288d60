package jobs

import (
	"os"
	"strings"
	"testing"

	"stagefs/test/node"
)

// contained is a command that runs a script in a container which sees only what is bound.
func contained(n *node.Node, text string, args ...string) []string {
	return append([]string{"apptainer", "exec", "--cleanenv", "--containall", "--no-home", n.Image(), "/bin/sh", "-ec", text, "sh"}, args...)
}

func TestAContainerSeesTheOriginAtItsUsualPathAndTheScratch(t *testing.T) {
	inBothForms(t, func(n *node.Node, form string) {
		want := sum(n.Put("shard", 2*node.MiB)) + "theirs\n"
		theirs := n.UserDir("theirs")
		n.Must(os.WriteFile(theirs+"/file", []byte("theirs\n"), 0o644))
		n.Must(os.Setenv("SINGULARITY_BINDPATH", theirs+":/opt"))
		n.Settle()
		args := append([]string{"run", n.Origin + ":ro", "--scratch=8M", form, "--"},
			contained(n, `sha256sum <"$1/shard"; cat /opt/file; head -c 3145728 /dev/zero >"$TMPDIR/t"`, n.Origin)...)
		result := n.Stagefs(args...)
		equal(n, "output", result.Stdout, want)
		mentions(n, result.Stderr, "peak 3.0 MiB")
		equal(n, "warnings in "+result.Stderr, strings.Count(result.Stderr, "WARNING"), 0)
		equal(n, "bytes fetched again", n.Fetched(func() { n.Stagefs(args...) }), 0)
		leftNothing(n)
	})
}

func TestOddNamesAreBoundWholeOrLeftOutWithAWarning(t *testing.T) {
	inBothForms(t, func(n *node.Node, form string) {
		bound := []string{"a b", "a,b", "a:b", "a^b", `a"b`, `a'$(b)`, `a\`, "a ", `a,"b:ro,`}
		args := []string{"run", form}
		for _, name := range append(bound, "new\nline", "\xff") {
			n.PutBytes(name+"/file", []byte("."))
			args = append(args, n.Origin+"/"+name+"/")
		}
		result := n.Stagefs(append(append(args, "--"), contained(n, `cat "$1"/*/file`, n.Origin)...)...)
		equal(n, "files seen", len(result.Stdout), len(bound))
		mentions(n, result.Stderr, `new\nline" is left out`, `\xff" is left out`)
	})
}
