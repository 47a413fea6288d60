package step

import (
	"os"
	"slices"
	"strings"
)

// Nodes says whether the work that this process is a part of is spread over several nodes.
type Nodes struct {
	Several bool
	// Number tells this node from the others, and is the same for all its tasks in every run that is
	// laid out alike. It is 0 on a single node, and NoNumber if the launcher does not say.
	Number int
}

// NoNumber stands for a node's number that cannot be known.
const NoNumber = -1

// firstSpecialStep starts the ids of Slurm's steps that srun has not spread, such as the shell of salloc.
const firstSpecialStep = 0xfffffff0

// FindNodes goes by the first launcher that speaks of several nodes. Those of MPI come before
// Slurm, because their ranks inherit the variables of the srun that started a helper on their node.
// With no launcher, it goes by the allocation, all of whose nodes the command may use.
func FindNodes(getenv func(string) string) Nodes {
	value := func(name string) int { return number(getenv(name)) }
	inSlurmStep := getenv("SLURM_STEP_NUM_NODES") != "" && value("SLURM_STEP_ID") < firstSpecialStep
	inHydra := getenv("MPI_LOCALNRANKS") != ""
	switch {
	case value("STAGEFS_SHARE_SIZE") > 1 && getenv("STAGEFS_SHARE_RANK") == "":
		return Nodes{true, NoNumber}
	case value("STAGEFS_SHARE_SIZE") > 1:
		return Nodes{true, value("STAGEFS_SHARE_RANK")}
	case value("OMPI_COMM_WORLD_SIZE") > value("OMPI_COMM_WORLD_LOCAL_SIZE"):
		return Nodes{true, firstRank(value("OMPI_COMM_WORLD_RANK"), value("OMPI_COMM_WORLD_LOCAL_RANK"), value("OMPI_COMM_WORLD_LOCAL_SIZE"))}
	case inHydra && value("PMI_SIZE") > value("MPI_LOCALNRANKS"):
		return Nodes{true, firstRank(value("PMI_RANK"), value("MPI_LOCALRANKID"), value("MPI_LOCALNRANKS"))}
	case value("FLUX_JOB_NNODES") > 1:
		return Nodes{true, firstRank(value("FLUX_TASK_RANK"), value("FLUX_TASK_LOCAL_ID"), value("FLUX_JOB_SIZE")/value("FLUX_JOB_NNODES"))}
	case getenv("PALS_APID") != "": // It gives the number of tasks only with some kinds of PMI.
		allHere := value("PMI_SIZE") > 0 && value("PMI_SIZE") == value("PALS_LOCAL_SIZE")
		elsewhere := value("PALS_NODEID") > 0 || value("PMI_SIZE") > 0 || allocatedNodes(getenv) > 1
		return Nodes{!allHere && elsewhere, value("PALS_NODEID")}
	case inSlurmStep && value("SLURM_STEP_NUM_NODES") > 1:
		return Nodes{true, value("SLURM_NODEID")}
	case inSlurmStep, inHydra, getenv("OMPI_COMM_WORLD_SIZE") != "", getenv("FLUX_JOB_NNODES") != "":
		return Nodes{}
	case allocatedNodes(getenv) > 1:
		return Nodes{true, value("PBS_NODENUM")}
	}
	return Nodes{}
}

// firstRank is the lowest rank on the node, if ranks fill one node after another. Where they are
// dealt out in turn, some ranks find that they do not fit that pattern.
func firstRank(rank, localRank, localSize int) int {
	first := rank - localRank
	if localSize < 1 || first < 0 || first > 0 && first < localSize {
		return NoNumber
	}
	return first
}

func allocatedNodes(getenv func(string) string) int {
	listing, _ := os.ReadFile(getenv("PBS_NODEFILE"))
	hosts := strings.Fields(string(listing))
	slices.Sort(hosts)
	return max(len(slices.Compact(hosts)), number(getenv("PBS_NUM_NODES")),
		number(getenv("SLURM_JOB_NUM_NODES")), number(getenv("SLURM_HET_SIZE")))
}
