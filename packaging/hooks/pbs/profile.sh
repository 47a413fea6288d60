# shellcheck shell=sh
# PBS and TORQUE: install as /etc/profile.d/stagefs.sh. Their prologue cannot set a job's
# variables, but the job's login shell reads this.
if [ -n "${PBS_JOBID:-}" ] && command -v stagefs >/dev/null; then
	eval "$(stagefs env --job="$PBS_JOBID")"
fi
