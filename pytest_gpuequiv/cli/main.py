"""Chooses the verb and turns its outcome into an exit code.

A verb is a module of this package with `add_arguments(parser)` and `run(args) -> int`. Only the chosen one is
imported. It raises ValueError or OSError for bad usage or an unreadable file.
"""

import argparse
import gc
import sys
import warnings
from collections.abc import Sequence
from importlib import import_module
from types import ModuleType

VERBS = {
    "doctor": "show what this machine has, and whether your code loads and launches on it",
    "inspect": "show what a binary or wheel holds, and where it will load",
    "compare": "compare two files, two folders, or recordings",
    "run": "run a command on every target and compare its outputs",
    "exec": "run a command as one target in this terminal, for a debugger or a profiler",
    "submit": "record on each arch through Slurm, then compare",
    "samples": "build and run a tree of CUDA samples on every target",
}
BAD_USAGE = 2
INTERRUPTED = 130


class _PrintVersion(argparse.Action):
    """Unlike argparse's own action, it looks the version up only when asked, since that import is slow."""

    def __call__(self, parser: argparse.ArgumentParser, *_: object, **__: object) -> None:
        from importlib.metadata import version

        print(f"gpuequiv {version('pytest-gpuequiv')}")
        parser.exit()


def _import_verb(name: str, *, owns_process: bool) -> ModuleType:
    """Modules never become garbage, and searching them for it would take a fifth of a short command's time."""
    if owns_process:
        gc.disable()
    module = import_module(f"{__package__}.{name}")
    if owns_process:
        gc.freeze()
        gc.enable()
    return module


def main(argv: Sequence[str] | None = None) -> int:
    """Exit 0: holds. 1: differs, or a requirement is unmet. 2: bad usage or an unreadable file."""
    arguments = list(sys.argv[1:] if argv is None else argv)
    parser = argparse.ArgumentParser(
        prog="gpuequiv", description="Check that GPU code gives the same answer on every card."
    )
    parser.add_argument("--version", action=_PrintVersion, nargs=0, help="print the version and exit")
    verbs = parser.add_subparsers(dest="verb", required=True, metavar="VERB")
    for name, summary in VERBS.items():
        verb = verbs.add_parser(name, help=summary, description=summary)
        if arguments[:1] == [name]:
            module = _import_verb(name, owns_process=argv is None)
            module.add_arguments(verb)
            if getattr(module, "PRINTS_JSON", True):
                verb.add_argument("--json", action="store_true", help="print the result as JSON")
            verb.set_defaults(run=module.run)
    args = parser.parse_args(arguments)
    if hasattr(args, "html") and (args.markdown or args.html or args.junit):
        from ..report.saving import UNFINISHED, void_old_reports

        void_old_reports(UNFINISHED, None, args.markdown, args.html, args.junit)

    def show_warning(message: Warning | str, *_: object, **__: object) -> None:
        print(f"gpuequiv {args.verb}: warning: {message}", file=sys.stderr)

    try:
        with warnings.catch_warnings():  # it puts showwarning back
            warnings.showwarning = show_warning
            return int(args.run(args))
    except (ValueError, OSError) as error:
        print(f"gpuequiv {args.verb}: {error}", file=sys.stderr)
        return getattr(error, "exit_code", BAD_USAGE)
    except MemoryError:  # a traceback would exit with 1, which means "differs"
        print(f"gpuequiv {args.verb}: there is not enough memory", file=sys.stderr)
        return BAD_USAGE
    except KeyboardInterrupt:
        print(f"gpuequiv {args.verb}: interrupted", file=sys.stderr)
        return INTERRUPTED
