package stagein

import (
	"encoding/json"
	"fmt"
	"testing"

	"stagefs/internal/service/control"
)

func TestStatusEvictAndCleanKnowTreesWithNothingRunning(t *testing.T) {
	onSite(t, func(s site) {
		s.putTrees()
		local := s.UserDir("local") + "/a \"b\"\n"
		trees := func(path ...string) (found string) {
			var status control.Status
			s.Must(json.Unmarshal([]byte(s.Stagefs(append([]string{"status", "--json"}, path...)...).Stdout), &status))
			return fmt.Sprint(len(status.Trees))
		}
		s.Stagefs("prefetch", s.tree("train"), s.tree("a.tar="+local))
		s.is(trees()+trees(local)+trees(s.Origin+"/train/sub"), "211")
		s.says(s.Stagefs("status").Stdout, "Tree "+s.Origin+"/train", `a \"b\"\n"`, s.Origin+"/a.tar", "last used")

		running := s.start(`echo ready; read _; cat "$1/train/f"`, s.tree("train")).Await("ready")
		s.says(s.Stagefs("status", "--prometheus").Stdout, `/train",tree_number="0"} 1`+"\n", "stagefs_tree_in_use", "stagefs_daemons 0")
		s.Stagefs("evict", local, s.Origin+"/train")
		s.Stagefs("clean")
		s.is(trees(), "1")
		s.says(running.Finish(), "directory")

		s.Mount()
		s.says(s.Stagefs("status").Stdout, "Mount ", "Tree "+s.Origin+"/train")
		s.is(trees(), "1")
		s.Stagefs("evict", s.Path("train"))
		s.is(trees(), "0")
	})
}
