"""`gpuequiv run`: `run_command`, a comparison and recording, with no Python test."""

import argparse
import shlex
from pathlib import Path
from typing import Any

from ..compare.files.assert_files import assert_files_close
from ..config.settings import CallOptions
from ..execution.command.build import Build
from ..execution.command.harnesses import HARNESSES, Harness, harness_of
from ..execution.command.job import CommandJob
from ..judging.request import CheckRequest
from ..session.cases import check_cases
from ..session.command import check_command
from .check_options import add_check_arguments, file_options
from .output import add_report_arguments, finish
from .targets import add_stand_in_arguments, add_target_arguments, open_session, progress


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "gpuequiv run [options] -- COMMAND [ARGUMENT...]"
    parser.add_argument(
        "command", nargs="+", help="the program and its arguments; they may use placeholders such as ${arch}"
    )
    add_target_arguments(parser)
    add_stand_in_arguments(parser)
    group = parser.add_argument_group("the command", "Each flag that takes NAME or REGEX may be repeated.")
    for flag, metavar, text in (
        ("--output", "[NAME=]GLOB", "collect and compare these files"),
        ("--input", "[NAME=]PATH", "copy this file, or link this folder, into the working directory"),
        ("--template", "[NAME=]PATH", "copy this text file there, and fill its placeholders"),
        ("--env", "NAME=VALUE", "set a variable"),
        ("--unset", "NAME", "unset a variable"),
        ("--require", "REGEX", "fail unless the log matches this"),
        ("--forbid", "REGEX", "fail if the log matches this"),
        ("--metric", "NAME=REGEX", "take a number from the log and compare it; NAME[] takes every match"),
        ("--source", "GLOB", "keep the build between runs, until these files change"),
    ):
        group.add_argument(flag, action="append", default=[], metavar=metavar, help=text)
    group.add_argument(
        "--cases",
        choices=list(HARNESSES),
        help="run each test case alone, with a row for each (default: if nothing else would be judged)",
    )
    group.add_argument("--build", metavar="COMMAND", help="build for each target first, into ${build}")
    group.add_argument("--cwd", metavar="DIR", help="run here, not in a private folder")
    group.add_argument("--gpus", type=int, metavar="N", help="give each run this many GPUs of one model")
    group.add_argument("--repeats", type=int, metavar="N", help="run this many times on each target")
    group.add_argument("--noise", choices=["repeats"], help="take limits from the baseline's reruns")
    group = parser.add_argument_group("other machines")
    group.add_argument("--name", help="give the run this name in recordings (default: the program's name)")
    group.add_argument("--record", metavar="DIR", help="record every run in this folder")
    group.add_argument("--replay", action="append", metavar="DIR", help="add the targets of a recording")
    group.add_argument("--golden", metavar="DIR", help="take a recording, from any commit, as the baseline")
    group.add_argument("--baseline", metavar="LABEL", help="compare the other targets with this one")
    group.add_argument(
        "--allow-missing", action="store_true", help="report an absent arch as missing, and go on"
    )
    add_check_arguments(parser)
    add_report_arguments(parser)


def run(args: argparse.Namespace) -> int:
    job, limits = _job(args), file_options(args)
    compares = bool(job.outputs or job.metrics)
    if not compares and (limits or args.noise):
        raise ValueError("there is nothing for these limits to apply to: give --output or --metric")
    harness = _harness(args, job)
    if not (compares or job.require or harness):
        raise ValueError("nothing would be judged: give --output, --metric, --require or --cases")
    with open_session(args) as session:
        for line in session.header():
            progress(line)
        options = CallOptions().updated({"repeats": args.repeats, "gpus": args.gpus}, session.config)
        if harness:
            return finish(check_cases(session, job, harness, options), args)
        request = None
        if compares:
            noise = {"noise": args.noise} if args.noise else {}
            request = CheckRequest("assert_equivalent", assert_files_close, (), limits | noise)
        return finish(check_command(session, args.name or job.name, job, options, request), args)


def _harness(args: argparse.Namespace, job: CommandJob) -> Harness | None:
    """What holds the command's test cases, if each is to have a row. Their command then runs where it was typed."""
    if args.cases and (job.outputs or job.metrics or args.name):
        raise ValueError(
            "--cases names and judges each case by itself: leave out --output, --metric and --name"
        )
    harness = HARNESSES.get(args.cases)
    if not (harness or job.outputs or job.metrics or job.require):
        harness = harness_of(args.command)
    if harness and job.cwd is None and not job.inputs:
        job.cwd = "."
    return harness


def _named(items: list[str], flag: str, default_name: Any = None) -> dict[str, str]:
    """NAME=VALUE pairs. Where the name is optional, `default_name(value)` supplies it."""
    found = {}
    for item in items:
        name, equals, value = item.partition("=")
        if not equals and default_name:
            name, value = default_name(item), item
        elif not (equals and name):
            raise ValueError(f"{flag} {item!r}: write it as NAME=VALUE")
        if name in found:
            raise ValueError(f"{flag} names {name!r} twice")
        found[name] = value
    return found


def _job(args: argparse.Namespace) -> CommandJob:
    def base_name(path: str) -> str:
        return Path(path).absolute().name

    inputs: dict[str, Path | str] = {
        name: Path(path) for name, path in _named(args.input, "--input", base_name).items()
    }
    for name, path in _named(args.template, "--template", base_name).items():
        inputs[name] = Path(path).read_bytes().decode(errors="surrogateescape")
    if args.source and not args.build:
        raise ValueError("--source says what a build depends on: give --build too")
    env = {**_named(args.env, "--env"), **dict.fromkeys(args.unset)}
    return CommandJob(
        args.command,
        Path.cwd(),
        inputs=inputs,
        outputs=_named(args.output, "--output", str),
        cwd=args.cwd,
        env=env,
        build=None if args.build is None else Build(shlex.split(args.build), sources=args.source, env=env),
        require=args.require,
        forbid=args.forbid,
        metrics=_named(args.metric, "--metric"),
    )
