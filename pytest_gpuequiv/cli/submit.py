"""`gpuequiv submit`: one Slurm job for each arch that records, then the comparison."""

import argparse
import math
from pathlib import Path

from ..config.file import load_config
from ..config.settings import parse_baseline
from ..slurm.batch import Submission
from ..slurm.commands import require_slurm
from ..slurm.settings import MAX_SHARDS, settings_for
from .flags import Accumulate
from .output import add_report_arguments, finish

# Flags of pytest that submit sets for each job, or whose file every job would overwrite; and its own for each.
_OWN_FLAGS = {f"--gpuequiv-{name}": f"--{name}" for name in ("archs", "json", "markdown", "html")}
_OWN_FLAGS |= {"--gpuequiv-record": "--folder", "--gpuequiv-shard": "--shards"}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("pytest_args", nargs="*", metavar="-- PYTEST_ARG", help="the arguments for pytest in every job")
    add("--archs", action=Accumulate, help="run only these archs (default: every arch with Slurm settings)")
    add("--shards", type=int, metavar="N", help="split each arch's tests over N jobs")
    add("--baseline", metavar="TARGET", help="compare the other targets with this one")
    add(
        "--folder",
        type=Path,
        metavar="DIR",
        help="put recordings and logs in this folder, which the nodes must share",
    )
    add(
        "--max-wait",
        type=float,
        default=math.inf,
        metavar="MINUTES",
        help="cancel the jobs that have not ended by then",
    )
    add(
        "--allow-unchecked",
        action="store_true",
        help="skip a test that cannot be compared, in place of failing it",
    )
    add_report_arguments(parser)


def run(args: argparse.Namespace) -> int:
    _check_arguments(args)
    config = load_config(Path.cwd())
    settings = settings_for(config, args.archs, args.shards)
    baseline = None
    if args.baseline:
        baseline = parse_baseline(args.baseline, config)  # a typing error must not wait for the queue
    require_slurm()
    submission = Submission(settings.requests.values(), (args.folder or settings.folder).absolute())
    submission.run(args.pytest_args, args.max_wait * 60)
    return finish(submission.report(config, baseline=baseline, allow_unchecked=args.allow_unchecked), args)


def _check_arguments(args: argparse.Namespace) -> None:
    if args.shards is not None and not 1 <= args.shards <= MAX_SHARDS:
        raise ValueError(f"--shards={args.shards}: give a number from 1 to {MAX_SHARDS}")
    if not args.max_wait > 0:  # NaN too
        raise ValueError(f"--max-wait={args.max_wait}: give a number of minutes above 0")
    for argument in args.pytest_args:
        own_flag = _OWN_FLAGS.get(argument.partition("=")[0])
        if own_flag:
            raise ValueError(f"{argument}: jobs cannot share this flag; give {own_flag} before the `--`")
