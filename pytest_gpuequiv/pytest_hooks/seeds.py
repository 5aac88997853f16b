"""Gives each target the seeds that plugins drew in the user's pytest, which are the ones that the user is shown.

A plugin keeps its seed in an option, or hands it to xdist's workers in `pytest_configure_node`, or does both.
"""

from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import pytest

from ..execution.suite.messages import Seeds


def seeds_of(config: pytest.Config) -> Seeds:
    """Gather the seeds in the user's pytest."""
    seeds = Seeds()
    for name, value in vars(config.option).items():
        if "seed" in name and isinstance(value, int | str):
            seeds.options[name] = value
    hook = getattr(config.hook, "pytest_configure_node", None)
    if hook is None or hasattr(config, "workerinput"):  # an xdist worker hands on all that it was given
        return seeds
    for implementation in hook.get_hookimpls():
        # Others are left alone: they may start a server, or make a database, for each node.
        if _mentions_seed(implementation.function) and implementation.argnames == ("node",):
            worker_input = {"workerid": "master", "workercount": 1}
            node = SimpleNamespace(
                config=config, workerinput=worker_input, gateway=SimpleNamespace(id="master")
            )
            implementation.function(node)
            seeds.worker_inputs[_package_of(implementation.function)] = worker_input
    return seeds


def adopt_seeds(config: pytest.Config, seeds: Seeds) -> None:
    """Set the seeds in a target's pytest, before its plugins are configured."""
    vars(config.option).update(seeds.options)
    for hook in (config.hook.pytest_configure, config.hook.pytest_sessionstart):
        for implementation in hook.get_hookimpls():
            worker_input = seeds.worker_inputs.get(_package_of(implementation.function))
            if worker_input and not (implementation.wrapper or implementation.hookwrapper):
                as_worker = _with_worker_input(implementation.function, config, worker_input)
                implementation.function = as_worker  # type: ignore[misc]


def _with_worker_input(
    function: Callable[..., Any], config: pytest.Config, worker_input: dict[str, Any]
) -> Callable[..., Any]:
    """Only this function is told that it is in a worker. Other plugins would look for input of their own."""

    def call(*args: Any) -> Any:
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(config, "workerinput", worker_input, raising=False)
            return function(*args)

    return call


def _mentions_seed(function: Any) -> bool:
    code = function.__code__
    return any("seed" in str(word).lower() for word in (*code.co_consts, *code.co_names))


def _package_of(function: Callable[..., Any]) -> str:
    return str(function.__module__).partition(".")[0]
