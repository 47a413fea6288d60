package process

import (
	"os"
	"slices"
	"strings"
)

// lustreJobVariable holds the name of the variable that Lustre's client reads a job's id from,
// in the process that makes each call.
const lustreJobVariable = "/sys/fs/lustre/jobid_var"

// jobVariableNames lists the schedulers' usual variables for a job's id, and this node's own choice.
func jobVariableNames() []string {
	names := []string{"SLURM_JOB_ID", "SLURM_JOBID", "PBS_JOBID", "LSB_JOBID", "JOB_ID", "LOADL_STEP_ID", "ALPS_APP_ID", "COBALT_JOBID", "FLUX_JOB_ID"}
	text, _ := os.ReadFile(lustreJobVariable)
	chosen := strings.TrimSpace(string(text))
	notAVariable := []string{"", "disable", "procname_uid", "nodelocal", "session"}
	if !slices.Contains(notAVariable, chosen) && !slices.Contains(names, chosen) {
		names = append(names, chosen)
	}
	return names
}

// JobVariables are those of this process that name its job. A server needs them, so that the
// origin books its calls to the job.
func JobVariables() (variables []string) {
	for _, name := range jobVariableNames() {
		if value := os.Getenv(name); value != "" {
			variables = append(variables, name+"="+value)
		}
	}
	return variables
}

// ActForJob makes this process, and the servers that it starts, carry a job's id. A scheduler's
// hook may be given the id as an argument only.
func ActForJob(id string) {
	for _, name := range jobVariableNames() {
		_ = os.Setenv(name, id)
	}
}
