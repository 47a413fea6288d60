package doctor

import (
	"fmt"
	"os"

	"stagefs/internal/service/mounts"
)

const stageInTopic = "stage-in"

func examineStageIn(r Request) finding {
	_, err := probeInNamespace("bind", r)
	table, _ := mounts.Read()
	cache, _ := table.Resolve(string(r.Cache.Dir))
	switch {
	case err != nil && os.Geteuid() == 0:
		return finding{warning, stageInTopic, fmt.Sprintf("a trial bind failed (%v), so root cannot use --stage-in", err), "run the job as another user"}
	case table.Holder(cache).NoExec:
		return finding{warning, stageInTopic, "the cache's disk is mounted noexec, so --stage-in copies no directory, and nothing in an archive can be run",
			"choose another disk with --cache-dir"}
	case err != nil:
		return finding{note, stageInTopic, fmt.Sprintf("a trial bind failed (%v), so --stage-in shows its copies under $STAGEFS_ROOT only", err),
			"read them from $STAGEFS_ROOT/PATH, or ask an admin to allow user namespaces"}
	}
	return finding{good, stageInTopic, "a trial bind worked, so --stage-in shows its copies in place. It needs no FUSE", ""}
}

func probeBind(Request) ([]finding, error) { return nil, mounts.TryBind() }
