//go:build vm

package vm

import "testing"

// stageIn begins a command line that ends with a quoted script, which runs in the tree at $ORIGIN/data.
func stageIn(source string) string {
	return `stagefs run --quiet --stage-in $ORIGIN/` + source + ` -- sh -ec 'cd $ORIGIN/data; eval "$0"' `
}

// The client still has the old attributes when the second job starts.
func TestStageInSeesAnEditThatTheClientsAttributesHide(t *testing.T) {
	for name, source := range map[string]string{"directory": "data", "archive": "data.tar=$ORIGIN/data"} {
		t.Run(name, func(t *testing.T) {
			overNFS(t, func(g *guest) {
				const pack = "; tar -cf - -C data . 1<>data.tar"
				g.sh(owner, "cd $TRUTH; mkdir -p data/sub; echo old >data/sub/f; seq 500000 >data/large; touch -d 2020-01-01 data/sub/f"+pack)
				job := stageIn(source) + `'` + showType + `; cat sub/f; seq 500000 | cmp - large'`
				g.expect(owner, job, ext4Type+"\nold")
				g.sh(owner, "cd $TRUTH; echo new 1<>data/sub/f"+pack)
				g.expect(owner, job, ext4Type+"\nnew")
				g.expectNoLeftovers()
			})
		})
	}
}

func TestStageInKeepsHolesAndTheServersRights(t *testing.T) {
	overNFS(t, func(g *guest) {
		g.sh(owner, "mkdir -m 777 $TRUTH/project")
		g.sh(other, "cd $TRUTH/project; truncate -s 8M holes; echo end >>holes; echo x >closed; chmod 600 closed")
		script := `'cd ../project; ` + showType + `; tail -c 4 holes; test $(stat -c %b holes) -lt 100; cat closed || echo refused'`
		g.expect(owner, stageIn("project")+script+" 2>/dev/null", ext4Type+"\nend\nrefused")
	})
}
