package hooks

import (
	"cmp"
	"errors"
	"fmt"
	"regexp"

	"golang.org/x/sys/unix"
)

// Job is what a scheduler says about a job. None of it is trusted.
type Job struct {
	ID    string
	User  string // a name or a number
	Group string // a name or a number; empty for the user's own
	// SlurmNode is slurmd's name for this node, if Slurm calls the hook for this job.
	SlurmNode string
}

// Complete fills in from the scheduler's variables what was not given.
func (j Job) Complete(getenv func(string) string) Job {
	j.ID = cmp.Or(j.ID, getenv("SLURM_JOB_ID"), getenv("SLURM_JOBID"), getenv("PBS_JOBID"))
	if j.ID == getenv("SLURM_JOB_ID") {
		j.SlurmNode = getenv("SLURMD_NODENAME")
	}
	if j.User == "" {
		j.User = cmp.Or(getenv("SLURM_JOB_UID"), getenv("SLURM_UID"), getenv("SLURM_JOB_USER"))
		j.Group = cmp.Or(j.Group, getenv("SLURM_JOB_GID"), getenv("SLURM_JOB_GROUP"))
	}
	return j
}

// components lists the jobs whose prolog may have run for a task of j. In a heterogeneous Slurm
// job each component's prolog gets that component's id, but every task gets the first one's.
func (j Job) components(getenv func(string) string) []Job {
	all := []Job{j}
	if j.ID != getenv("SLURM_JOB_ID") {
		return all
	}
	const most = 128 // Slurm's limit. A step that spans some components may name only those.
	for group := range most {
		if id := getenv(fmt.Sprint("SLURM_JOB_ID_HET_GROUP_", group)); id != "" && id != j.ID {
			all = append(all, Job{ID: id})
		}
	}
	return all
}

// onThisNode is the first of the job's components that had a prolog here, or else j.
func (j Job) onThisNode(getenv func(string) string) Job {
	for _, component := range j.components(getenv) {
		root, err := component.root()
		if err == nil && unix.Access(root+manifestName, unix.R_OK) == nil {
			return component
		}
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
	return jobsDir + "/" + j.ID, nil
}
