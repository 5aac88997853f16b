"""One pass over a tree: build every sample for every arch, then run each on every target."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

from ..cache import cache_key
from ..model.results import CallResults, TargetRuns
from ..model.states import CellVerdict
from ..model.targets import Target, TargetId
from ..report.model import Report, worst
from ..report.text import one_line
from ..session.core import Session
from .building import Built, SampleBuilder
from .columns import Flavour, flavour
from .discovery import Sample
from .grid import Grid, word_for
from .occupancy import Occupancy
from .options import SampleOptions
from .running import Runner, run_of_build
from .sources import Sources
from .toolchain import Toolchain
from .workspace import Place, workspace

Builds = Mapping[Sample, Mapping[Flavour, Built]]


@dataclass(frozen=True)
class SampleSuite:
    """The samples that were chosen, with their options. `gpuequiv samples` makes one, for one pass."""

    session: Session
    sources: Sources
    samples: dict[Sample, SampleOptions]
    folder: Path  # holds the workspaces
    jobs: int
    rebuild: bool
    notes: list[str]
    suffixed: Mapping[str, str]  # "sm90" to "sm90a", where that was asked for

    def build_only(self, flavours: Sequence[Flavour]) -> Report:
        columns = {
            (platform, arch): TargetId(arch, device=f"{platform.name if platform else 'host'}, not run")
            for platform, arch in flavours
        }
        with self._built(flavours) as builds:
            grid = Grid(
                list(self.samples),
                {columns[item]: _count_built(builds, item) for item in flavours},
                CellVerdict.BUILT,
            )
            for sample, row in builds.items():
                results = tuple(
                    TargetRuns(columns[item], (run_of_build(built),)) for item, built in row.items()
                )
                grid.add(sample, CallResults(sample.id, results))
        return grid.report(self.notes, every_target=True)

    def build_and_run(self, targets: Sequence[Target], occupancy: Occupancy) -> Report:
        runner = Runner(self.session, occupancy)
        devices = [list(group) for _, group in itertools.groupby(targets, lambda target: target.device)]
        done, total = itertools.count(1), len(self.samples) * len(devices)

        def run_device(own: list[Target]) -> None:
            for sample, options in self.samples.items():
                words: dict[str, list[CellVerdict]] = {}
                for results in runner.results(sample, options, builds[sample], own):
                    grid.add(sample, results)
                    for result in results.targets:
                        words.setdefault(result.target.label, []).append(word_for(result.last))
                outcome = ", ".join(f"{label} {worst(found)}" for label, found in words.items())
                self._say(f"[run {next(done)}/{total}] {sample.id}: {outcome}")

        with self._built(list(dict.fromkeys(map(flavour, targets)))) as builds:
            compiled = {target.id: _count_built(builds, flavour(target)) for target in targets}
            grid = Grid(list(self.samples), compiled, CellVerdict.PASSED)
            self.session.executor.in_parallel(run_device, devices)
        for name in sorted({device.name for device in occupancy.unknown}):
            self.notes.append(f"it is not known whether other processes were using {name}.")
        return grid.report(self.notes, every_target=bool(self.session.settings.modes))

    @contextmanager
    def _built(self, flavours: Sequence[Flavour]) -> Iterator[Builds]:
        """The builds, which are this process's alone until the block ends."""
        executor = self.session.executor
        toolchains = {item: self._toolchain(item) for item in flavours}
        top = self.folder / cache_key(self.sources.top)
        roots = {item: top / f"{tools.platform.name}-{tools.arch}" for item, tools in toolchains.items()}
        work = [(item, sample) for sample in self.samples for item in flavours]
        builder = SampleBuilder(executor, self.sources, max(1, self.jobs // len(work)), self.rebuild)
        done = itertools.count(1)

        def build(item: tuple[Flavour, Sample]) -> Built:
            tools, sample = toolchains[item[0]], item[1]
            built = builder.build(sample, self.samples[sample], tools, places[item[0]][sample])
            word = "unchanged" if built.reused else built.verdict
            self._say(f"[build {next(done)}/{len(work)}] {sample.id}: {tools.arch} {word}")
            return built

        self._say(f"gpuequiv: builds and logs go to {top}")
        with executor.lock(*(f"samples {root}" for root in roots.values())), ExitStack() as stack:
            places: dict[Flavour, dict[Sample, Place]] = {
                item: stack.enter_context(workspace(root, self.sources, list(self.samples)))
                for item, root in roots.items()
            }
            results = dict(zip(work, executor.in_parallel(build, work, self.jobs), strict=True))
            yield {sample: {item: results[item, sample] for item in flavours} for sample in self.samples}

    def _toolchain(self, item: Flavour) -> Toolchain:
        """A missing tool is reported once, before anything is copied or built."""
        tools = Toolchain(item[0], self.suffixed.get(item[1], item[1]))
        for system in {
            tools.system_for(sample) for sample, options in self.samples.items() if not options.skip
        }:
            if system:
                tools.recipe(system, SampleOptions(), self.folder, self.folder, name="")
        if item[0] and not tools.cuda_arch:
            self.notes.append(f"the builds for {tools.arch} were not inspected: only CUDA code can be read.")
        return tools

    def _say(self, line: str) -> None:
        self.session.executor.progress(one_line(line))


def _count_built(builds: Builds, item: Flavour) -> int:
    return sum(row[item].verdict == CellVerdict.BUILT for row in builds.values())
