package job

import (
	"os"
	"slices"
	"strconv"

	"stagefs/internal/cli/job/layout"
)

// sizeVariables count the tasks that a launcher has started: Open MPI's, MPICH's and Slurm's.
var sizeVariables = []string{"OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "SLURM_STEP_NUM_TASKS"}

// copyThroughSharedMemory turns off the ways in which MPI libraries reach into another rank's
// memory or descriptors. The kernel refuses those between user namespaces, and a rank that is
// refused may wait for ever.
var copyThroughSharedMemory = []layout.Variable{
	{Name: "OMPI_MCA_btl_vader_single_copy_mechanism", Value: "none"}, // Open MPI 4 and older
	{Name: "OMPI_MCA_smsc", Value: "^cma"},                            // Open MPI 5
	{Name: "UCX_POSIX_USE_PROC_LINK", Value: "n"},
	{Name: "UCX_TLS", Value: "^cma"},
	{Name: "FI_SHM_DISABLE_CMA", Value: "1"}, // libfabric
}

// rankDefaults returns what one of several ranks needs in a user namespace of its own. What the
// user or the site has set stays.
func rankDefaults() []layout.Variable {
	oneOfSeveral := os.Getenv("PMIX_RANK") != "" || slices.ContainsFunc(sizeVariables, func(name string) bool {
		size, _ := strconv.Atoi(os.Getenv(name))
		return size > 1
	})
	if !oneOfSeveral {
		return nil
	}
	return slices.DeleteFunc(slices.Clone(copyThroughSharedMemory), func(v layout.Variable) bool {
		_, set := os.LookupEnv(v.Name)
		return set
	})
}
