"""What `noise="rounding"` means for a request: which checks take it, and whose reruns set the limits."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from ..compare.close.check import assert_aggregate_close
from ..compare.close.hints import could_be_rounding
from ..compare.defaults import use_limits, validate_options
from ..compare.noise.prediction import RoundingReruns
from ..compare.registry import bound_options, known_check
from ..compare.result import Comparison, figure
from ..config.file import Config
from ..model.results import CallResults, CommandResult, TargetRuns
from .request import CheckRequest

ROUNDING = "rounding"
_SET_THEIR_OWN_LIMITS = ("rtol", "atol", "truth", "aggregates", "noise")


def takes_rounding(check: Any, options: Mapping[str, Any]) -> bool:
    """Whether this is the default check, with limits that reruns can widen."""
    known, given = known_check(check), {**bound_options(check), **options}
    is_default = known is not None and known.function is assert_aggregate_close
    return is_default and all(given.get(name) is None for name in _SET_THEIR_OWN_LIMITS)


def is_rounding(noise: Any) -> bool:
    return isinstance(noise, str) and noise == ROUNDING


def with_default_noise(request: CheckRequest, config: Config, results: CallResults) -> CheckRequest:
    """The config file's `noise`, where it can apply and the call has none. `noise=None` keeps it out."""
    if not config.noise or request.method != "assert_equivalent" or "noise" in request.options:
        return request
    if any(isinstance(result.last.output, CommandResult) for result in results.ran):
        return request
    if isinstance(request.check, Mapping) or takes_rounding(request.check, request.options):
        return replace(request, options={**request.options, "noise": config.noise})
    return request


def reruns_for(
    request: CheckRequest, config: Config, candidates: Sequence[TargetRuns], baseline: TargetRuns | None
) -> RoundingReruns:
    """Those of the first candidate that has any. Raises ValueError if none has."""
    given = {**bound_options(request.check), **request.options}
    precision = validate_options({"precision": given.get("precision")}).get("precision", "")
    for result in candidates:
        if result.rounding is None or result.target.stand_in:
            continue
        with use_limits(config.limits_for(result.target.shown_arch)):
            outputs = result.rounding(precision)
        if outputs is not None:
            return RoundingReruns(outputs, own_of="" if result is baseline else result.target.label)
    raise ValueError(
        'noise="rounding" needs a function that it can run again, or a recording that was made with it. '
        'For a command, use noise="repeats"'
    )


def unasked_reruns(
    request: CheckRequest, config: Config, baseline: TargetRuns, failure: Comparison
) -> RoundingReruns | None:
    """The baseline's reruns, if the call leaves `noise` open and they might explain this failure."""
    if "noise" in request.options or not could_be_rounding(failure):
        return None
    if not (isinstance(request.check, Mapping) or takes_rounding(request.check, request.options)):
        return None
    try:
        return RoundingReruns(reruns_for(request, config, [baseline], baseline), unasked=True)
    except ValueError:  # it is a command or a recording, or it refuses moved inputs: the fixed limits stand
        return None


def measured_limits_remark(comparison: Comparison, baseline: TargetRuns) -> str:
    """For a pass by `unasked_reruns`."""
    measures = [measure for leaf in comparison.leaves() for measure in leaf.measures]
    l2, gain = (
        max(each.allowed or 0 for each in measures if each.name == name) for name in ("rel L2", "gain")
    )
    return (
        f"It missed the fixed limits, but is within the rounding that reruns of {baseline.target.label} showed. "
        f"The widest limits were {figure(l2)} for rel L2 and {figure(gain)} for the gain."
    )


def measure_every_device(request: CheckRequest, config: Config, results: CallResults) -> None:
    """For a recording: any of its devices may be the baseline once it meets another."""
    if request.method == "assert_equivalent" and is_rounding(request.options.get("noise")):
        for result in results.ran:
            if result.target.source == "live" and not result.target.stand_in:
                reruns_for(request, config, [result], result)
