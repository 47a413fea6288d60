package step

import (
	"os"
	"strings"
	"testing"
)

func TestEachLauncherTellsOfItsNodes(t *testing.T) {
	nodeFile := t.TempDir() + "/nodes"
	if err := os.WriteFile(nodeFile, []byte("a\nb\na\nb\n"), 0o600); err != nil {
		t.Fatal(err)
	}
	const openMPI = "SLURM_JOB_NUM_NODES=2 OMPI_COMM_WORLD_SIZE=8 OMPI_COMM_WORLD_LOCAL_SIZE="
	for variables, want := range map[string]Nodes{
		"":                      {},
		"SLURM_JOB_NUM_NODES=1": {},
		"SLURM_JOB_NUM_NODES=2": {true, 0},
		"SLURM_JOB_NUM_NODES=2 SLURM_STEP_NUM_NODES=1 SLURM_STEP_ID=0":            {},
		"SLURM_JOB_NUM_NODES=2 SLURM_STEP_NUM_NODES=1 SLURM_STEP_ID=4294967290":   {true, 0},
		"SLURM_STEP_NUM_NODES=3 SLURM_NODEID=2":                                   {true, 2},
		openMPI + "8":                                                             {},
		openMPI + "8 SLURM_STEP_NUM_NODES=2 SLURM_NODEID=1":                       {true, 1},
		openMPI + "4 OMPI_COMM_WORLD_RANK=6 OMPI_COMM_WORLD_LOCAL_RANK=2":         {true, 4},
		openMPI + "4 OMPI_COMM_WORLD_RANK=2 OMPI_COMM_WORLD_LOCAL_RANK=1":         {true, NoNumber},
		"PMI_SIZE=4 MPI_LOCALNRANKS=4":                                            {},
		"PMI_SIZE=4 MPI_LOCALNRANKS=1 PMI_RANK=3 MPI_LOCALRANKID=0":               {true, 3},
		"FLUX_JOB_NNODES=2 FLUX_JOB_SIZE=4 FLUX_TASK_RANK=3 FLUX_TASK_LOCAL_ID=1": {true, 2},
		"PALS_APID=x PALS_NODEID=1":                                               {true, 1},
		"PALS_APID=x PALS_NODEID=0 PBS_NODEFILE=" + nodeFile:                      {true, 0},
		"PALS_APID=x PMI_SIZE=4 PALS_LOCAL_SIZE=4 PBS_NODEFILE=" + nodeFile:       {},
		"PBS_NODEFILE=" + nodeFile:                                                {true, 0},
		"STAGEFS_SHARE_SIZE=4 STAGEFS_SHARE_RANK=3":                               {true, 3},
	} {
		set := map[string]string{}
		for pair := range strings.FieldsSeq(variables) {
			name, value, _ := strings.Cut(pair, "=")
			set[name] = value
		}
		if got := FindNodes(func(name string) string { return set[name] }); got != want {
			t.Errorf("%q gives %+v, and should give %+v", variables, got, want)
		}
	}
}
