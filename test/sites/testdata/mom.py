"""A stand-in for pbs_mom, which runs a hook for one event: mom.py HOOK EVENT USER JOB..."""

import runpy
import sys
from types import ModuleType, SimpleNamespace


def accept() -> None:
    print("accepted")
    sys.exit()


def log(level: int, message: str) -> None:
    print(message)


hook, kind, user, *ids = sys.argv[1:]
jobs = {job_id: SimpleNamespace(id=job_id, euser=user, egroup=user) for job_id in ids}
event = SimpleNamespace(type=kind, job=next(iter(jobs.values()), None), job_list=jobs, accept=accept)
pbs = ModuleType("pbs")
vars(pbs).update(event=lambda: event, logmsg=log, LOG_WARNING=2)
vars(pbs).update({name: name for name in ("EXECJOB_BEGIN", "EXECJOB_END", "EXECJOB_ABORT", "EXECHOST_PERIODIC")})
sys.modules["pbs"] = pbs
runpy.run_path(hook)
