"""Judges one run of a sample from its exit code, its output and what it did on the GPU."""

import re
from dataclasses import replace

from ..execution.command.logs import last_matches
from ..execution.diagnosis import error_named_in, settle
from ..execution.executor import Policy
from ..model.results import Run
from ..model.states import RunStatus
from ..model.targets import Target

EXIT_WAIVED = 2
_JIT_DISABLED = 223
_FAILED = re.compile(r"result[ \t]*=[ \t]*fail", re.IGNORECASE)
# Samples print their own path, and summaries say "0 waived" or "waived: 0".
_WAIVED = re.compile(r"(?<![\w/])(?<!\b0 )waiv(?:ed|ing)\b(?!/|\s*[:=]\s*0\b)", re.IGNORECASE)
_ANY_FAILURE = re.compile(r"(?<!\b0 )\bfailed\b(?!\s*[:=]\s*0\b)", re.IGNORECASE)
_BY_SIGNAL = 128  # a shell reports its child's death so


def waived(reason: str) -> Run:
    """A sample that chose not to run is as a function that called `pytest.skip`."""
    return Run(RunStatus.UNAVAILABLE, reason=reason, skipped=True)


def settle_sample(run: Run, target: Target, policy: Policy, *, optional: bool, has_kernels: bool) -> Run:
    """The run with the status that the conventions of sample suites give it."""
    if run.timed_out:
        return replace(run, reason=f"it was stopped after {policy.timeout:g} s.")
    if run.output is None:
        return run
    code = run.output.returncode
    found = last_matches(run.output.log_path, (_FAILED, _WAIVED, _ANY_FAILURE))
    said = {pattern: line.strip() for pattern, (line, _) in found.items()}
    load_errors = run.evidence and run.evidence.load_errors
    idle, strict = run.evidence and run.evidence.launches == 0, policy.evidence == "strict"
    excusable = code == 0 or (0 < code < _BY_SIGNAL and _ANY_FAILURE not in said)
    if _FAILED in said:
        run = replace(
            run, status=RunStatus.ERROR, reason=f"it exited with code {code}, and printed {said[_FAILED]!r}."
        )
    elif not load_errors and (code == EXIT_WAIVED or (excusable and _WAIVED in said)):
        reason = said.get(_WAIVED) or f"it exited with code {EXIT_WAIVED}."
        return replace(run, status=RunStatus.UNAVAILABLE, reason=reason, skipped=True)
    elif code == 0 and idle and not (has_kernels or load_errors or strict):
        return replace(run, reason="it holds no kernel and launched none, so the mode made no difference.")
    return settle(run, target, optional=optional and _may_lack_code(run, target), strict=strict)


def _may_lack_code(run: Run, target: Target) -> bool:
    """The build was for this very arch, so without JIT the only excuse is that the sample is about JIT."""
    if target.jit is not False:
        return bool(target.jit)
    errors = (run.evidence and run.evidence.load_errors) or [error_named_in(run.log)]
    return all(error and error.code == _JIT_DISABLED for error in errors)
