"""Sets up a stand-in's process, and says what its events mean for a run.

They may show an error that the card would have had, or code that did not run.
"""

import os
from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass, replace
from pathlib import Path

from ...cache import cache_folder, cache_key
from ...hardware.binaries import summarise
from ...hardware.binaries.names import plain_name
from ...hardware.cards import REGISTERS_PER_BLOCK
from ...model.cards import Card
from ...model.events import Event, Note, NoteKind
from ...model.evidence import Evidence
from ...model.kernels import CardKernel, Reach, merge_kernels
from ...model.results import Run
from ...model.states import OUT_OF_MEMORY, RunStatus
from ...model.targets import Changes, InstrumentSettings, Target, Variation
from ...probe.inside import COMPILE_LOCKS
from ...probe.monitor import PRELOADS
from ..attempts import Attempts
from ..base import Instrument
from ..no_gpu import NO_GPU

_FRAMEWORKS = "pytest_gpuequiv.frameworks"
_NOTES_SHOWN = 3
_MORE_PATIENCE = 2500  # milliseconds: see residency.c


@dataclass(frozen=True)
class Stalled(Event):
    """A grid did not end while this GPU held no more of its blocks than the card, and then ended at once."""

    kernel: str
    place: str
    blocks: int
    resident: int  # on the card


class StandIn(Instrument):
    """It is on in any target that has a card."""

    name = "stand_in"
    needs_no_gpu = True
    patches = (
        ("os", "pytest_gpuequiv.probe.inside:install_in_children"),
        ("torch", f"{_FRAMEWORKS}.torch.pose:install"),
        ("torch", f"{_FRAMEWORKS}.torch.refusals:install"),
        ("torch.cuda.jiterator", f"{_FRAMEWORKS}.torch.pose:follow_jiterator"),
        ("torch._dynamo.utils", f"{_FRAMEWORKS}.torch.pose:let_dynamo_hold_properties"),
        ("torch._inductor.runtime.triton_heuristics", f"{_FRAMEWORKS}.torch.inductor:compile_in_process"),
        ("triton", f"{_FRAMEWORKS}.triton.entry:compile_for_card"),
        ("cupy", f"{_FRAMEWORKS}.cupy.pose:install"),
        ("cupy", f"{_FRAMEWORKS}.cupy.compiling:compile_for_card"),
        ("jax", f"{_FRAMEWORKS}.jax.pose:install"),
        ("jax", f"{_FRAMEWORKS}.jax.kernels:follow_pallas"),
        ("jaxlib.gpu_triton", f"{_FRAMEWORKS}.jax.kernels:follow_jax_triton"),
        ("numba.cuda", f"{_FRAMEWORKS}.numba.pose:install"),
    )

    def is_asked_for(self, target: Target, variation: Variation) -> bool:
        return target.card is not None

    def settings(self, target: Target) -> InstrumentSettings:
        assert target.card
        card = target.card
        return asdict(card) | {
            "shared_memory_per_sm": card.shared_memory_per_sm,
            "blocks_per_sm": card.blocks_per_sm,
        }

    def environment(self, target: Target, inherited: Mapping[str, str], scratch: Path) -> Changes:
        assert target.card
        tag = f"gpuequiv-{target.mode}-{cache_key(repr(target.card), target.arch)}"
        inductors = inherited.get("TORCHINDUCTOR_CACHE_DIR") or cache_folder(scratch) / "inductor"
        return {
            "CUDA_CACHE_PATH": str(scratch / "jit-cache"),
            "TORCHINDUCTOR_CACHE_DIR": str(Path(inductors, tag)),
            # This keeps its graphs apart in a remote cache too, and in a folder that the program chooses.
            "TORCH_COMPILE_CACHE_KEY_TAG": inherited.get("TORCH_COMPILE_CACHE_KEY_TAG", "") + tag,
            # A cubin then holds its PTX, which can run here in its place.
            "NVCC_APPEND_FLAGS": f"{inherited.get('NVCC_APPEND_FLAGS', '')} -lineinfo".strip(),
            "TRITON_STORE_BINARY_ONLY": None,  # the card's PTX is needed
            COMPILE_LOCKS: str(scratch / "compile-locks"),
            PRELOADS: "1",  # a program such as nvidia-smi asks NVML, and never starts CUDA
        }

    def explain(self, run: Run, target: Target) -> Run:
        if target.card is None or run.evidence is None:
            return run
        return _judged_as(target.card, replace(run, evidence=_with_records(run.evidence, target.card)))


def confirm_stalls(attempts: Attempts, runs: list[Run]) -> list[Run]:
    """The runs; and if a grid stalled in one and does so again with more patience, a last one that fails."""
    if runs[-1].status != RunStatus.OK or not any(map(_stalls, runs)):
        return runs
    again = attempts.settle(attempts.unsettled({"stand_in": {"patience": _MORE_PATIENCE}}), False)
    card, stalls = attempts.target.card, _stalls(again)
    if not (card and stalls and again.evidence):
        return runs
    stall, name = stalls[0], plain_name(stalls[0].kernel)
    why = (
        f"never ends: it needs all its {stall.blocks} blocks resident at once, and {stall.resident} fit, "
        f"on {card.sms} SMs"
    )
    record = CardKernel(
        name, stall.place, Reach.FAILS, f"it {why}", 0, 0, card.shared_memory, REGISTERS_PER_BLOCK
    )
    evidence = replace(again.evidence, card_kernels=merge_kernels([*again.evidence.card_kernels, record]))
    reason = f"on {card.title}, {name} ({os.path.basename(stall.place)}) {why}."
    return [*runs[:-1], replace(again, status=RunStatus.ERROR, reason=reason, output=None, evidence=evidence)]


def _stalls(run: Run) -> list[Stalled]:
    return run.evidence.events_of(Stalled) if run.evidence else []


def _with_records(evidence: Evidence, card: Card) -> Evidence:
    """The evidence with a record of each kernel, and of what a stand-in could not see or could not know."""
    notes, kernels = [], evidence.events_of(CardKernel)
    for note in evidence.notes:
        if note.kind == NoteKind.NO_IMAGE and _is_built_on_demand(Path(note.text)):
            why = f"PyTorch builds {os.path.basename(note.text)} for the GPU that it finds"
            why += "; set TORCH_CUDA_ARCH_LIST to build for others too"
            kernels = [
                replace(kernel, reach=Reach.UNTRIED, why=why) if kernel.place == note.text else kernel
                for kernel in kernels
            ]
            note = Note(NoteKind.SUBSTITUTED, note.subject, why)
        notes.append(note)
    if evidence.gap and evidence.gap != NO_GPU:
        why = f"no launch could be watched ({evidence.gap})"
        kernels.append(CardKernel("every kernel", "", Reach.UNTRIED, why))
    limited = [
        replace(kernel, shared_limit=card.shared_memory, registers_limit=REGISTERS_PER_BLOCK)
        for kernel in merge_kernels(kernels)
    ]
    return replace(evidence, notes=tuple(notes), card_kernels=tuple(limited))


def _is_built_on_demand(library: Path) -> bool:
    """As by `load_inline`, which would have built for the other card on that card."""
    by_ninja = (library.parent / "build.ninja").exists() and not (library.parent / "CMakeCache.txt").exists()
    return by_ninja and not os.environ.get("TORCH_CUDA_ARCH_LIST")


def _judged_as(card: Card, run: Run) -> Run:
    """The run as it would have ended on the card, if the notes decide that."""
    evidence = run.evidence or Evidence()
    problems = [f"{note.subject} {note.text}" for note in evidence.notes_of(NoteKind.LIMIT)]
    problems += [_no_image(note, card) for note in evidence.notes_of(NoteKind.NO_IMAGE)]
    if run.status == RunStatus.ERROR:
        problems += [f"{note.subject} {note.text}" for note in evidence.notes_of(NoteKind.REFUSED)]
    ran_out = run.status == RunStatus.ERROR and OUT_OF_MEMORY.search(f"{run.reason}\n{run.log}")
    if ran_out:
        problems += [f"{note.subject} {note.text}" for note in evidence.notes_of(NoteKind.NO_MEMORY)[-1:]]
    if problems:
        reason = f"on {card.title}, {'; '.join(list(dict.fromkeys(problems))[:_NOTES_SHOWN])}."
        return replace(run, status=RunStatus.ERROR, reason=reason, output=None)
    too_large_here = evidence.notes_of(NoteKind.NO_MEMORY_HERE)
    if ran_out and too_large_here:
        reason = f"{too_large_here[-1].subject} {too_large_here[-1].text}."
        return replace(run, status=RunStatus.UNAVAILABLE, reason=reason, output=None)
    if evidence.notes_of(NoteKind.SUBSTITUTED) and (run.status == RunStatus.ERROR or evidence.load_errors):
        ending = run.reason.rstrip(".") or "a kernel did not load"
        substituted = [(note.subject, note.text) for note in evidence.notes_of(NoteKind.SUBSTITUTED)]
        reason = f"that card's code was not run for {name_by_reason(substituted)}. "
        reason += f"The run then failed ({ending}), which says nothing of that card."
        return replace(run, status=RunStatus.COMPILES, reason=reason, output=None)
    return run


def _no_image(note: Note, card: Card) -> str:
    return (
        f"{note.subject} has no image for {card.arch} ({os.path.basename(note.text)}: {summarise(note.text)}). "
        f"Build it with -gencode=arch=compute_{card.number},code=[sm_{card.number},compute_{card.number}]"
    )


def name_by_reason(kernels: Iterable[tuple[str, str]]) -> str:
    """Such as "scale, shift: their reason; gemm: its reason", from pairs of a kernel's name and a reason."""
    by_reason: dict[str, dict[str, None]] = {}
    for name, why in kernels:
        by_reason.setdefault(why, {})[name] = None
    parts = []
    for why, names in list(by_reason.items())[:_NOTES_SHOWN]:
        more = f" and {len(names) - _NOTES_SHOWN} more" if len(names) > _NOTES_SHOWN else ""
        parts.append(f"{', '.join(list(names)[:_NOTES_SHOWN])}{more}: {why}")
    return "; ".join(parts)
