"""OpenPBS and PBS Professional: mount a job's origins and scratch on each of its nodes.

    qmgr -c 'create hook stagefs event="execjob_begin,execjob_end,execjob_abort,exechost_periodic",alarm=60,freq=600'
    qmgr -c 'import hook stagefs application/x-python default THIS-FILE'

The origins and the other settings are in /etc/stagefs.toml. This needs Python 3.6.
"""

import os
import re
import subprocess
import time
from typing import Container, List

import pbs

JOBS_DIR = "/run/stagefs"
SEARCH_PATH = "/usr/local/bin:/usr/bin:/bin"
# stagefs gives up by itself after 13 seconds. This is for a program that cannot even start.
TIME_LIMIT = 20
# A job that is starting may be missing from the list that a periodic event was given.
START_GRACE = 300
PBS_JOB_ID = re.compile(r"[0-9]+(\[[0-9]*\])?\..+")


def stagefs(*arguments: str) -> None:
    """Run a hook of stagefs, and copy its warnings to the MoM's log."""
    done = subprocess.run(
        ["stagefs", *arguments],
        env={"PATH": SEARCH_PATH},
        cwd="/",
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        timeout=TIME_LIMIT,
    )
    for line in done.stdout.decode(errors="replace").splitlines():
        pbs.logmsg(pbs.LOG_WARNING, line)


def ended_jobs(running: Container[str]) -> List[str]:
    """List the PBS jobs that have mounts on this node, though the MoM no longer knows them."""
    if not os.path.isdir(JOBS_DIR):
        return []
    return [
        entry.name
        for entry in os.scandir(JOBS_DIR)
        if PBS_JOB_ID.fullmatch(entry.name)
        and entry.name not in running
        and time.time() - entry.stat().st_mtime > START_GRACE
    ]


def handle_event() -> None:
    event = pbs.event()
    if event.type == pbs.EXECJOB_BEGIN:
        job = event.job
        stagefs("prolog", f"--job={job.id}", f"--user={job.euser}", f"--group={job.egroup or ''}")
    elif event.type == pbs.EXECHOST_PERIODIC:
        for job_id in ended_jobs(set(event.job_list.keys())):
            stagefs("epilog", f"--job={job_id}")
    elif event.type in (pbs.EXECJOB_END, getattr(pbs, "EXECJOB_ABORT", pbs.EXECJOB_END)):
        stagefs("epilog", f"--job={event.job.id}")


try:
    handle_event()
except Exception as error:  # An uncaught one would reject the job.
    pbs.logmsg(pbs.LOG_WARNING, f"stagefs: {error!r}")
pbs.event().accept()
