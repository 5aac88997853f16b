"""`gpuequiv compare`: two files, two folders of files, or any number of recordings."""

import argparse
from pathlib import Path
from typing import Any

from ..compare.apply import verdict_of
from ..compare.defaults import use_limits, use_outputs
from ..compare.files.assert_files import assert_files_close
from ..config.finding import nearest_table
from ..model.states import CellVerdict, Outcome
from ..recording.finding import recordings_under
from ..report.model import Call, Case, Cell, Judgement, Report, TargetInfo
from .check_options import add_check_arguments, file_options
from .flags import Accumulate
from .output import add_report_arguments, finish


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "paths",
        nargs="+",
        type=Path,
        metavar="PATH",
        help="the actual and the expected file or folder, or any number of recordings",
    )
    group = parser.add_argument_group("recordings")
    group.add_argument("--archs", action=Accumulate, help="require the recordings to have these archs")
    group.add_argument("--baseline", metavar="LABEL", help="compare the other targets with this one")
    group.add_argument(
        "--allow-unchecked",
        action="store_true",
        help="skip a test that cannot be compared, in place of failing it",
    )
    parser.add_argument(
        "--noise",
        action="append",
        type=Path,
        metavar="FILE",
        help="take limits from this rerun of the expected file; give the flag once for each rerun",
    )
    add_check_arguments(parser)
    add_report_arguments(parser)


def run(args: argparse.Namespace) -> int:
    for path in (*args.paths, *(args.noise or ())):
        if not path.exists():
            raise ValueError(f"{path} does not exist")
    of_recordings = any(path.is_dir() for path in args.paths)
    if len(args.paths) == 2 and args.archs is None and args.baseline is None and not args.allow_unchecked:
        of_recordings = any(path.is_dir() and any(recordings_under(path)) for path in args.paths)
    return finish(_recordings(args) if of_recordings else _files(args), args)


def _recordings(args: argparse.Namespace) -> Report:
    # These import all that runs tests, which takes longer than comparing most files.
    from ..config.file import load_config
    from ..config.settings import parse_baseline
    from ..hardware.archs import parse_archs
    from ..session.offline import compare_recordings

    config = load_config(Path.cwd())
    if file_options(args) or args.noise:
        raise ValueError(
            "recordings are judged by the checks that they hold: limits go in the test or the config file"
        )
    archs = [] if args.archs is None else parse_archs(args.archs, config.arch_names)
    baseline = parse_baseline(args.baseline, config) if args.baseline else None
    return compare_recordings(
        args.paths, archs=archs, baseline=baseline, config=config, allow_unchecked=args.allow_unchecked
    )


def _configured() -> tuple[dict[str, Any], dict[str, Any]]:
    """Return the config file's limits by dtype, and its options by output."""
    if nearest_table(Path.cwd()) is None:
        return {}, {}
    from ..config.file import load_config  # a slow import

    config = load_config(Path.cwd())
    return config.limits_for(), config.outputs


def _files(args: argparse.Namespace) -> Report:
    limits, outputs = _configured()
    if len(args.paths) != 2:
        raise ValueError(
            f"give two files or folders, ACTUAL and EXPECTED, or folders of recordings; not {len(args.paths)} file(s)"
        )
    if args.archs is not None or args.baseline is not None:
        raise ValueError("--archs and --baseline apply to recordings, not to files")
    actual, expected = args.paths
    try:
        with use_limits(limits), use_outputs(outputs):
            comparison = verdict_of(
                assert_files_close, actual, expected, noise=args.noise, **file_options(args)
            )
    except TypeError as error:
        raise ValueError(error) from None
    cells = [
        Cell("expected", CellVerdict.IDENTICAL),
        Cell("actual", CellVerdict(comparison.verdict), judgements=[Judgement("expected", comparison)]),
    ]
    case = Case(
        actual.name,
        Outcome.PASSED if comparison.passed else Outcome.FAILED,
        calls=[Call(actual.name, "expected", cells)],
    )
    return Report(
        [TargetInfo("expected", "", "", str(expected)), TargetInfo("actual", "", "", str(actual))], [case]
    )
