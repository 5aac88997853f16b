"""`gpuequiv samples`: build a tree of standalone samples for each arch, and run them on every target."""

import argparse
import json
import os
import tempfile
from dataclasses import replace
from pathlib import Path

from ..cache import cache_folder
from ..config.file import Config
from ..config.forms import COUNT, parse_value
from ..hardware.archs import cuda_arch, split_names
from ..hardware.platforms import platform_named
from ..report.text import counted, one_line, table
from ..samples.columns import flavours_to_build, targets_to_run
from ..samples.discovery import NEEDS_PARENT, Sample, Tree, discover, select
from ..samples.occupancy import Occupancy
from ..samples.options import TREE_FILE, SuiteOptions, read_tree_file
from ..samples.sources import Sources
from ..samples.suite import SampleSuite
from ..session.core import Session
from .output import add_report_arguments, finish
from .targets import add_target_arguments, open_session, progress


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "dir", metavar="DIR", help="a tree laid out like NVIDIA's cuda-samples; it is only read"
    )
    group = parser.add_argument_group("samples", "NAME may be a sample, a folder of samples, or a glob.")
    group.add_argument("--only", nargs="+", action="extend", metavar="NAME", help="run only these samples")
    group.add_argument(
        "--exclude", nargs="+", action="extend", metavar="NAME", help="leave these samples out"
    )
    group.add_argument("--list", action="store_true", help="list the samples, and stop")
    add_target_arguments(parser)
    group = parser.add_argument_group("vendors and sharing")
    group.add_argument("--platform", metavar="P", help="use only this platform, such as cuda, metax or corex")
    group.add_argument("--allow-busy", action="store_true", help="use a GPU that other processes are using")
    group = parser.add_argument_group(
        "building", "An ARG may be repeated, and may use placeholders such as ${arch}."
    )
    group.add_argument(
        "--build-only", action="store_true", help="only build and inspect the samples, which needs no GPU"
    )
    group.add_argument(
        "--build-system",
        choices=["cmake", "make"],
        help="use this for samples that have both (default: cmake)",
    )
    group.add_argument("--make-arg", action="append", default=[], metavar="ARG", help="pass this to make")
    group.add_argument(
        "--cmake-arg",
        action="append",
        default=[],
        metavar="ARG",
        help="pass this to CMake, as in --cmake-arg=-DX=1",
    )
    group.add_argument(
        "--build-dir", metavar="DIR", help="keep builds and logs here (default: ~/.cache/gpuequiv)"
    )
    group.add_argument("--rebuild", action="store_true", help="ignore kept builds")
    group.add_argument(
        "-j", "--jobs", type=int, metavar="N", help="run this many builds at a time (default: one per core)"
    )
    add_report_arguments(parser)


def run(args: argparse.Namespace) -> int:
    for name, value in (("DIR", args.dir), ("--build-dir", args.build_dir), ("--platform", args.platform)):
        if value is not None and not value.strip():
            raise ValueError(f"{name} is empty (an unset variable?)")
    if args.build_only and (args.modes is not None or args.devices is not None):
        raise ValueError("--build-only runs nothing, so it takes --archs, but no --modes or --devices")
    folder = _build_folder(args.build_dir)
    # What this command writes is no source, even if it lies in the tree.
    written = (folder, args.html, args.markdown, "/proc/self/fd/1", "/proc/self/fd/2")
    ignored = {Path(path).resolve() for path in written if path}
    tree = discover(Path(args.dir), ignored)
    samples = select(tree, args.only, args.exclude)
    if args.list:
        _print_list(tree, samples, args.json)
        return 0
    # Absent archs are dealt with here: the session's ways out name flags that this verb lacks.
    choice = {"archs": "cpu"} if args.build_only else {"allow_missing": True}
    with open_session(argparse.Namespace(**vars(args) | choice)) as session:
        platform = platform_named(args.platform, session.config.platforms) if args.platform else None
        if args.build_only:
            flavours = flavours_to_build(args.archs, platform, session.config)
            return finish(_suite(session, args, tree, samples, folder, ignored).build_only(flavours), args)
        occupancy = Occupancy(share=args.allow_busy)
        targets = targets_to_run(session, platform, occupancy)
        for device in dict.fromkeys(target.device for target in targets):
            progress(f"gpuequiv: {occupancy.objection([device]) or device}")
        suite = _suite(session, args, tree, samples, folder, ignored)
        return finish(suite.build_and_run(targets, occupancy), args)


def _build_folder(given: str | None) -> Path:
    """With no cache, a new private folder: programs must not be taken from where others can write."""
    if given:
        return Path(given).resolve() / "gpuequiv-samples"
    cache = cache_folder(fallback=Path())
    return (
        cache / "samples" if cache.parts else Path(tempfile.mkdtemp(prefix="gpuequiv-samples-"))
    ).resolve()


def _suite(
    session: Session,
    args: argparse.Namespace,
    tree: Tree,
    samples: list[Sample],
    folder: Path,
    ignored: set[Path],
) -> SampleSuite:
    jobs = len(os.sched_getaffinity(0)) if args.jobs is None else parse_value("--jobs", args.jobs, COUNT)
    if args.build_system:
        samples = [
            replace(s, systems=(args.build_system,)) if args.build_system in s.systems else s for s in samples
        ]
    sources = Sources(tree, samples, ignored)
    options, notes = _options(session.config, tree, sources)
    limits = {
        name: getattr(session.settings, name) for name in ("timeout", "evidence") if getattr(args, name)
    }
    extras = {"make_args": args.make_arg, "cmake_args": args.cmake_arg}
    progress(f"gpuequiv: {len(samples):,} of {counted(len(tree.samples), 'sample')} in {tree.root}")
    chosen = {sample: options.of(sample, limits, extras) for sample in samples}
    if args.only is None and (
        orphans := [name for name, why in tree.left_out.items() if _is_orphan(tree, name, why)]
    ):
        notes.append(
            f"left out, since they need a parent that is no sample: {counted(len(orphans), 'manifest')}; see --list."
        )
    typed = filter(None, map(cuda_arch, split_names(args.archs or "")))
    suffixed = {f"sm{arch.number}": str(arch) for arch in typed if arch.suffix}
    return SampleSuite(session, sources, chosen, folder, jobs, args.rebuild, notes, suffixed)


def _is_orphan(tree: Tree, manifest: str, why: str) -> bool:
    above = (tree.root / manifest).parents
    return why == NEEDS_PARENT and not any(sample.folder in above for sample in tree.samples)


def _options(config: Config, tree: Tree, sources: Sources) -> tuple[SuiteOptions, list[str]]:
    """The options, and notes on where they came from."""
    shipped = [path for top in (tree.root, sources.top) if (path := top / TREE_FILE).is_file()][:1]
    entries = read_tree_file(shipped[0]) if shipped else {}
    try:
        options = SuiteOptions(config.samples, entries)
    except ValueError as error:
        raise ValueError(f"{config.path}: {error}") from None
    return options, [f"arguments were read from {path}." for path in shipped] + options.unused(tree.samples)


def _print_list(tree: Tree, samples: list[Sample], as_json: bool) -> None:
    if as_json:
        found = [{"id": sample.id, "name": sample.name, "systems": sample.systems} for sample in samples]
        print(json.dumps({"samples": found, "left_out": tree.left_out}))
        return
    rows = [[one_line(sample.id), ", ".join(sample.systems)] for sample in samples]
    rows += [[one_line(name), f"left out: {why}"] for name, why in tree.left_out.items()]
    print(*table(rows), "", sep="\n")
    print(f"{counted(len(samples), 'sample')}; {counted(len(tree.left_out), 'manifest')} left out")
