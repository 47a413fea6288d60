package hooks

import (
	"cmp"
	"errors"
	"fmt"
	"regexp"
)

// Job is what a scheduler says about a job. None of it is trusted.
type Job struct {
	ID    string
	User  string // a name or a number
	Group string // a name or a number; empty for the user's own
}

// Complete fills in from the scheduler's variables what was not given.
func (j Job) Complete(getenv func(string) string) Job {
	j.ID = cmp.Or(j.ID, getenv("SLURM_JOB_ID"), getenv("SLURM_JOBID"), getenv("PBS_JOBID"))
	if j.User == "" {
		j.User = cmp.Or(getenv("SLURM_JOB_UID"), getenv("SLURM_UID"), getenv("SLURM_JOB_USER"))
		j.Group = cmp.Or(j.Group, getenv("SLURM_JOB_GID"), getenv("SLURM_JOB_GROUP"))
	}
	return j
}

// jobID admits Slurm's 123 and PBS's 123[4].server, and only what is safe as a file name.
var jobID = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9._+@\[\]-]*$`)

func (j Job) root() (string, error) {
	const longest = 255
	switch {
	case j.ID == "":
		return "", errors.New("no job: give --job, or set SLURM_JOB_ID or PBS_JOBID")
	case len(j.ID) > longest || !jobID.MatchString(j.ID):
		return "", fmt.Errorf("%.300q is not a job id: one has only letters, digits and ._+@[]-", j.ID)
	}
	return jobsFolder + "/" + j.ID, nil
}
