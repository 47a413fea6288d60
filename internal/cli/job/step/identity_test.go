package step

import (
	"strings"
	"testing"
)

func stepOf(variables string, hydraProxy int) *Step {
	values := map[string]string{}
	for pair := range strings.FieldsSeq(variables) {
		name, value, _ := strings.Cut(pair, "=")
		values[name] = value
	}
	return identify(func(name string) string { return values[name] }, hydraProxy)
}

const srun = "SLURM_JOB_ID=7 SLURM_STEP_ID=0 SLURM_STEP_NUM_TASKS=9 SLURM_STEP_TASKS_PER_NODE=4(x2),1 "

func TestOnlyATaskWithCompanyOnItsNodeHasAStep(t *testing.T) {
	for variables, want := range map[string]bool{
		"": false,
		"SLURM_JOB_ID=7 SLURM_NTASKS=4 SLURM_TASKS_PER_NODE=4":  false, // a batch script
		"SLURM_JOB_ID=7 SLURM_STEP_ID=0 SLURM_STEP_NUM_TASKS=2": true,
		srun + "SLURM_NODEID=1":                                 true,
		srun + "SLURM_NODEID=2":                                 false,
		srun + "SLURM_NODEID=2 PMIX_NAMESPACE=slurm.pmix.7.0":   false,
		srun + "SLURM_NODEID=2 OMPI_COMM_WORLD_LOCAL_SIZE=4":    true,
		"PMIX_NAMESPACE=a OMPI_COMM_WORLD_LOCAL_SIZE=1":         false,
		"PMIX_NAMESPACE=a":                                      true,
		"MPI_LOCALNRANKS=4":                                     false, // Without the proxy, nothing names the job.
	} {
		if got := stepOf(variables, 0) != nil; got != want {
			t.Errorf("%q: got %v, want %v", variables, got, want)
		}
	}
}

func TestTasksHaveOneIDOnlyWithinAStepAndANode(t *testing.T) {
	const first = srun + "SLURM_NODEID=0 "
	id := stepOf(first+"SLURM_PROCID=0", 0).ID
	if other := stepOf(first+"SLURM_PROCID=1", 0).ID; other != id {
		t.Errorf("two tasks of a node have the ids %s and %s", id, other)
	}
	for _, change := range []string{"SLURM_JOB_ID=8", "SLURM_STEP_ID=1", "SLURM_NODEID=1", "SLURM_RESTART_COUNT=1", "PMIX_NAMESPACE=a"} {
		if stepOf(first+change, 0).ID == id {
			t.Errorf("%s makes no difference", change)
		}
	}
	if stepOf("MPI_LOCALNRANKS=2", 100).ID == stepOf("MPI_LOCALNRANKS=2", 101).ID {
		t.Error("the ranks of two mpiexec have one id")
	}
}

func TestEveryTaskBesideTheFirstKnowsThatItIsOnTheFirstNode(t *testing.T) {
	for variables, want := range map[string]bool{
		srun + "SLURM_NODEID=0 SLURM_PROCID=3":                true,
		srun + "SLURM_NODEID=1 SLURM_PROCID=4":                false,
		"SLURM_NODEID=0 PMI_RANK=3 MPI_LOCALRANKID=3":         true,
		"SLURM_NODEID=0 PMI_RANK=4 MPI_LOCALRANKID=0":         false,
		"OMPI_COMM_WORLD_RANK=5 OMPI_COMM_WORLD_LOCAL_RANK=1": false,
	} {
		if got := stepOf(variables+" MPI_LOCALNRANKS=4", 100).FirstNode; got != want {
			t.Errorf("%q: got %v, want %v", variables, got, want)
		}
	}
}
