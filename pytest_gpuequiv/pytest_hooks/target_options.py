"""How the options of a target's pytest differ from those of the user's."""

import hashlib
import os
import re
from pathlib import Path
from typing import Any

import pytest

from ..execution.suite.messages import Invocation
from .seeds import adopt_seeds

# What the user's own pytest does for the whole run, and so no target may. Some are other plugins' options.
_PARENTS_OPTIONS: dict[str, Any] = {
    **dict.fromkeys(("numprocesses", "xmlpath", "htmlpath", "report_log", "pastebin"), None),
    **dict.fromkeys(("lf", "failedfirst", "newfirst", "cacheclear", "usepdb", "trace"), False),
    **dict.fromkeys(("stepwise", "stepwise_skip", "stepwise_reset", "distload", "looponfail"), False),
    "dist": "no",
    "tx": [],
    "maxfail": 0,
    "color": "no",
    "log_file": os.devnull,
    "cov_report": {},
    "cov_fail_under": 0,
}


def set_target_options(config: pytest.Config, invocation: Invocation, label: str) -> None:
    """Change the options of the pytest of the target `label`, before its plugins are configured."""
    for options in (config.option, config.known_args_namespace):  # pytest-cov keeps the second
        vars(options).update(_PARENTS_OPTIONS)
    adopt_seeds(config, invocation.seeds)
    if invocation.basetemp:
        config.option.basetemp = str(_own_basetemp(invocation, label))
    if invocation.worker_input:
        # Fixtures name what xdist's workers share after the run's id, and targets must share nothing.
        run_id = hashlib.sha256(f"{invocation.worker_input['testrunuid']} {label}".encode()).hexdigest()[:32]
        os.environ["PYTEST_XDIST_TESTRUNUID"] = run_id
        vars(config).update(workerinput=invocation.worker_input | {"testrunuid": run_id}, workeroutput={})


def _own_basetemp(invocation: Invocation, label: str) -> Path:
    """A folder for this process alone, since pytest empties it.

    xdist's workers share results in the folder above theirs. So that one is the same for this target in every
    worker, and is no other target's.
    """
    shared = Path(invocation.basetemp)
    if invocation.worker_input:
        shared = shared.parent
    shared /= re.sub(r"\W", "-", label)
    shared.mkdir(parents=True, exist_ok=True)
    return shared / f"process-{os.getpid()}"
