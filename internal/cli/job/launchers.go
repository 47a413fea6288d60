package job

import (
	"fmt"
	"path/filepath"

	"stagefs/internal/cli/job/layout"
)

// refuseLaunchers turns down commands whose work is started by the scheduler, where none of
// the job's mounts are.
func refuseLaunchers(request Request) error {
	var origins string
	for _, origin := range request.Origins {
		origins += layout.Quote(origin) + " "
	}
	for _, tree := range request.Settings.StageIn {
		origins += "--stage-in " + layout.Quote(tree) + " "
	}
	if request.Settings.Scratch != nil {
		origins += "--scratch SIZE "
	}
	switch name := filepath.Base(request.Command[0]); name {
	case "srun":
		return fmt.Errorf("srun starts its tasks outside this job's mounts. Put it first: srun stagefs run %s-- COMMAND", origins)
	case "sbatch", "qsub":
		return fmt.Errorf("%s starts its script outside this job's mounts. Put this in the script instead: "+
			"stagefs run %s-- COMMAND (for several tasks: srun stagefs run ...)", name, origins)
	}
	return nil
}
