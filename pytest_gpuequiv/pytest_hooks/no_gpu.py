"""With no GPU, shows the user's own pytest a card, so that it can collect the suite."""

import os
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import pytest

from ..config.file import load_config
from ..config.settings import CallOptions, parse_settings
from ..hardware.archs import CPU
from ..instruments.registry import instrumented_environment
from ..probe import inside
from ..probe.garbage import garbage
from ..probe.settings import PROCESS_SETTINGS
from ..session.plan import make_plan


def pose_for_collection(config: pytest.Config, given: Mapping[str, Any]) -> None:
    """If the host will stand in, show the user's own pytest a card too. A suite may ask for one as it is imported."""
    try:
        own = load_config(config.rootpath)
        settings = parse_settings({**given, "allow_missing": True}, own, "")
        targets, _ = make_plan(settings, own).targets(CallOptions(), settings, own)
    except ValueError:
        return  # the session says so as it starts
    stand_ins = [target for target in targets if target.card and target.arch == CPU]
    if not stand_ins:
        return
    # The card with the most shared memory is the least likely to be refused.
    target = max(stand_ins, key=lambda each: each.card.shared_memory if each.card else 0)
    changes = instrumented_environment(target, {}, os.environ, Path(tempfile.gettempdir()))
    os.environ.pop("TRITON_INTERPRET", None)
    inside.install_settings(changes[PROCESS_SETTINGS] or "")
    config.pluginmanager.register(_OwnProcessHooks(), "gpuequiv-no-gpu")


class _OwnProcessHooks:
    """A test that uses the fixture runs in the user's own pytest, where no launch is interpreted."""

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_setup(self) -> None:
        garbage.inherit([])
        garbage.on_first = lambda: pytest.skip("with no GPU, the test itself cannot launch a kernel")
