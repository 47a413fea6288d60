package doctor

import (
	"fmt"
	"os"

	"stagefs/internal/service/mounts"
)

func examineStageIn(r Request) finding {
	_, err := probeInNamespace("bind", r)
	table, _ := mounts.Read()
	cache, _ := table.Resolve(string(r.Cache.Dir))
	switch {
	case err != nil && os.Geteuid() == 0:
		return found(warning, stageInTopic, fmt.Sprintf("a trial bind failed (%v), so root cannot use --stage-in", err)).fix("run the job as another user")
	case table.Holder(cache).NoExec:
		return found(warning, stageInTopic, "the cache's disk is mounted noexec, so --stage-in copies no directory, and nothing in an archive can be run").
			fix("choose another disk with --cache-dir")
	case err != nil:
		return found(note, stageInTopic, fmt.Sprintf("a trial bind failed (%v), so --stage-in shows its copies under $STAGEFS_ROOT only", err)).
			fix("read them from $STAGEFS_ROOT/PATH")
	}
	return found(good, stageInTopic, "a trial bind worked, so --stage-in shows its copies in place. It needs no FUSE")
}

func probeBind(Request) ([]finding, error) { return nil, mounts.TryBind() }
