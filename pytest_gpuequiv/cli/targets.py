"""The flags that choose targets, for every verb that runs something."""

import argparse
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from ..config.file import load_config
from ..config.settings import parse_settings
from ..session.core import Session
from .flags import Accumulate

_SETTINGS = (
    "archs",
    "modes",
    "as",
    "poison",
    "devices",
    "timeout",
    "evidence",
    "allow_missing",
    "baseline",
    "record",
    "replay",
    "golden",
)


def add_target_arguments(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("targets")
    group.add_argument(
        "--archs",
        action=Accumulate,
        help="require these archs, such as sm90,sm100 (default: each visible card's)",
    )
    group.add_argument(
        "--modes",
        action=Accumulate,
        help="require these modes (default: native and ptx, where they can run)",
    )
    group.add_argument(
        "--devices",
        metavar="WHICH",
        help="use 'all' GPUs, or these indices or UUIDs (default: one of each model)",
    )
    group.add_argument("--timeout", metavar="SECONDS", help="stop a run after this long (default: 600)")
    group.add_argument(
        "--evidence", metavar="LEVEL", help="set the level of evidence: off, check or strict (default: check)"
    )


def add_stand_in_arguments(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("stand-ins and poison")
    group.add_argument(
        "--as",
        action=Accumulate,
        metavar="CARDS",
        help="also stand in for these cards, such as a100,b200, or 'common' or 'all'",
    )
    group.add_argument(
        "--poison", metavar="on|off", help="fill fresh device memory with garbage (default: on)"
    )


def progress(line: str) -> None:
    print(line, file=sys.stderr, flush=True)


@contextmanager
def open_session(args: argparse.Namespace) -> Iterator[Session]:
    """A session in the current folder, from whichever of the settings' flags the verb has."""
    root = Path.cwd()
    config = load_config(root)
    settings = parse_settings({name: getattr(args, name, None) for name in _SETTINGS}, config, "--")
    session = Session(settings, config, root, prefix="--", progress=progress)
    try:
        yield session
    finally:
        session.close()
