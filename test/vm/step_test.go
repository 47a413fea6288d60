//go:build vm

package vm

import "testing"

// A kernel without FUSE_EXPIRE_ONLY detaches the mounts below a name that is dropped, and leaves the processes in it without a path.
func TestATasksSecondRunSeesNewFilesAndDisturbsNoOtherTask(t *testing.T) {
	overNFS(t, func(g *guest) {
		g.sh(root, "cd $TRUTH; mkdir -m 777 data/out dir work; echo first >dir/file")
		g.dataset(1000)
		g.expect(owner, `export SLURM_JOB_ID=1 SLURM_STEP_ID=0 SLURM_STEP_TASKS_PER_NODE=2 SIGNS=$(mktemp -d)
			task() { stagefs run $ORIGIN:static $ORIGIN/data/out --quiet --trace-dir none -- sh -ec "cd $ORIGIN; $1"; }
			task 'cd work; stat -c %d . >$SIGNS/mount; until test -e $SIGNS/go; do sleep 1; done
				readlink /proc/self/cwd >$SIGNS/cwd; echo written >$ORIGIN/data/out/file' &
			trap 'touch $SIGNS/go; wait' EXIT
			until test -s $SIGNS/mount; do sleep 1; done
			task 'stat -c %d . | cmp - $SIGNS/mount; cat dir/file; test ! -e added'
			cd $ORIGIN; mv dir former; mkdir dir; echo second >dir/file; echo added >added; cd $TRUTH
			task 'cat dir/file added'
			touch $SIGNS/go; wait $!; cat data/out/file $SIGNS/cwd`, "first\nsecond\nadded\nwritten\n"+g.origin+"/work")
	})
}
