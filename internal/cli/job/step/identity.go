package step

import (
	"crypto/sha256"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"

	"stagefs/internal/sys/proc"
)

// Step is a job step that has several tasks on this node.
type Step struct {
	// ID is the same for those tasks, and for no other process.
	ID string
	// FirstNode is true on the node that has the step's first task.
	FirstNode bool
}

// naming are the variables that tell jobs, steps and their nodes apart. All of them count, because
// launchers nest: mpiexec may start its ranks through srun, and each task of an srun may call mpiexec.
var naming = []string{
	"SLURM_CLUSTER_NAME", "SLURM_JOB_ID", "SLURM_RESTART_COUNT", "SLURM_STEP_ID", "SLURM_NODEID",
	"PBS_JOBID", "LSB_JOBID", "JOB_ID", "PALS_APID", "FLUX_JOB_ID",
	"PMIX_NAMESPACE", "OMPI_MCA_ess_base_jobid", "OMPI_MCA_orte_hnp_uri",
}

// hydraProxies start the ranks of MPICH and Intel MPI on a node. No variable names their job.
var hydraProxies = []string{"hydra_pmi_proxy", "pmi_proxy"}

// Identify finds the step that this process is a task of. It returns nil if there is none, or if
// this is its only task on the node.
func Identify(getenv func(string) string) *Step {
	proxy := 0
	if getenv("MPI_LOCALNRANKS") != "" {
		proxy = proc.NearestAncestor(hydraProxies...)
	}
	return identify(getenv, proxy)
}

func identify(getenv func(string) string, hydraProxy int) *Step {
	if !hasCompany(getenv, hydraProxy) {
		return nil
	}
	groups, _ := os.Getgroups()
	slices.Sort(groups)
	hash := sha256.New()
	fmt.Fprintln(hash, os.Geteuid(), os.Getegid(), groups, namespace("user"), namespace("pid"), hydraProxy)
	for _, name := range naming {
		fmt.Fprintf(hash, "%q\n", getenv(name))
	}
	return &Step{ID: fmt.Sprintf("%x", hash.Sum(nil)[:12]), FirstNode: onFirstNode(getenv)}
}

// hasCompany tells whether a launcher has started other tasks beside this one on the node.
func hasCompany(getenv func(string) string, hydraProxy int) bool {
	counts := []int{slurmTasksHere(getenv), number(getenv("OMPI_COMM_WORLD_LOCAL_SIZE")), number(getenv("PALS_LOCAL_SIZE"))}
	if hydraProxy != 0 {
		counts = append(counts, number(getenv("MPI_LOCALNRANKS")))
	}
	most := slices.Max(counts)
	// These launchers name the step, and do not say how its tasks are spread.
	uncounted := getenv("PMIX_NAMESPACE") != "" || getenv("PALS_APID") != "" || number(getenv("FLUX_JOB_SIZE")) > 1
	return most > 1 || most == 0 && uncounted
}

// slurmTasksHere reads a list such as "4(x2),3", which has a count for each of the step's nodes.
func slurmTasksHere(getenv func(string) string) int {
	if getenv("SLURM_JOB_ID") == "" || getenv("SLURM_STEP_ID") == "" {
		return 0
	}
	node := number(getenv("SLURM_NODEID"))
	for run := range strings.SplitSeq(getenv("SLURM_STEP_TASKS_PER_NODE"), ",") {
		tasks, nodes, _ := strings.Cut(strings.TrimSuffix(run, ")"), "(x")
		node -= max(1, number(nodes))
		if node < 0 && number(tasks) > 0 {
			return number(tasks)
		}
	}
	return number(getenv("SLURM_STEP_NUM_TASKS")) // Any of them may be here.
}

// rankPairs are a task's number in its step and on its node.
var rankPairs = [][2]string{
	{"OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_LOCAL_RANK"}, {"PMI_RANK", "MPI_LOCALRANKID"},
	{"PALS_RANKID", "PALS_LOCAL_RANKID"}, {"FLUX_TASK_RANK", "FLUX_TASK_LOCAL_ID"},
}

// onFirstNode may miss that node if MPI deals its ranks out in turn, but it never picks two.
func onFirstNode(getenv func(string) string) bool {
	for _, pair := range rankPairs {
		if local := getenv(pair[1]); local != "" {
			return getenv(pair[0]) == local
		}
	}
	if node := getenv("SLURM_NODEID"); node != "" {
		return node == "0"
	}
	return getenv("PMIX_RANK") == "0"
}

// number is zero for anything that is not one.
func number(text string) int {
	n, _ := strconv.Atoi(text)
	return n
}

func namespace(kind string) string {
	name, _ := os.Readlink("/proc/self/ns/" + kind)
	return name
}
