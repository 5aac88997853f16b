"""A toy instrument, whole in this file and toy.c: a mode that limits the blocks of a grid.

It uses every part of the seam once. A pytest run gets it with `-p toy`.
"""

import sys
from dataclasses import dataclass, replace

from pytest_gpuequiv.instruments.base import Instrument
from pytest_gpuequiv.model.events import Event
from pytest_gpuequiv.model.states import RunStatus
from pytest_gpuequiv.probe.inside import emit, settings


@dataclass(frozen=True)
class ToySaw(Event):
    what: str


@dataclass(frozen=True)
class GridTooWide(Event):
    kernel: str
    blocks: int


@dataclass(frozen=True)
class ToyLaunch(Event):
    kernel: str
    grid: tuple[int, ...]
    has_own_stream: bool


class Toy(Instrument):
    name = "toy"
    is_mode = True
    patches = (("mock_gpu", "toy:patch"),)

    def settings(self, target):
        return {"greeting": "hello"}

    def before_run(self, run):
        return {"arch": run.target.arch}

    def runs(self, attempts):
        return attempts.repeated({"toy": {"most_blocks": 100}})

    def explain(self, run, target):
        if not self.is_asked_for(target, {}):
            return run
        wide = run.evidence.events_of(GridTooWide)
        if run.status == RunStatus.OK and not wide:
            return run
        story = "; ".join(filter(None, map(told, run.evidence.events)))
        return replace(run, status=RunStatus.ERROR, reason=story)


def told(event):
    match event:
        case ToySaw(what):
            return what
        case GridTooWide(kernel, blocks):
            return f"{kernel} has {blocks} blocks"
        case ToyLaunch(kernel, grid, has_own_stream):
            return f"launch {kernel}{grid} on {'its own' if has_own_stream else 'the default'} stream"


def patch():
    sys.modules["mock_gpu"].greet = lambda: emit(ToySaw("{greeting} {arch}".format(**settings("toy"))))
