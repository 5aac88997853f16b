"""Keeps each card's compiles apart in Triton's cache, and lets it borrow those that are the same.

A kernel may ask which card this is as it compiles, as by reading a module's `SMS`, and Triton's key does not show that.
So each card has keys of its own. Before it compiles, it looks under those of the other cards of its arch, and under
the plain key if that is this GPU's arch. It takes what it finds if its own source gives the same first IR.
"""

import fcntl
import functools
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path
from typing import Any

from triton.backends.nvidia.compiler import CUDABackend
from triton.compiler import ASTSource
from triton.runtime.cache import get_cache_manager

from ...cache import cache_key
from ...hardware.cards import CARDS
from ...model.cards import Card
from ...model.events import ModelShown
from ...patching import wraps
from ...probe.inside import COMPILE_LOCKS, HOST_ARCH, emit_once, was_sent
from ..card import posed_card
from .apart import compile_safely, first_ir
from .compiling import cached_only, real_compile, require_cached

__tracebackhide__ = True

_Compile = Callable[[], Any]
_PLAIN = ""  # what a run without us adds to Triton's key
_lender: ContextVar[str | None] = ContextVar("lender", default=None)


def install() -> None:
    @wraps(CUDABackend, "hash")
    def key(original: Callable[..., Any], backend: Any) -> str:
        lender = _lender.get()
        return f"{original(backend)}{_suffix(posed_card()) if lender is None else lender}"


def compile_or_borrow(src: Any, target: Any, options: Any, **extra: Any) -> Any:
    """As `triton.compile`."""
    compile_it = functools.partial(real_compile, src, target, options, **extra)
    cached = cached_only(compile_it)
    kernel = cached or _borrow_or_make(compile_it, src, target, options, **extra)
    # A cached kernel does not ask again which card this is, so the cache notes that it may have.
    cache, note = get_cache_manager(kernel.hash), f"shown{_suffix(posed_card())}"
    if cache.get_file(note):
        emit_once(ModelShown())
    elif not cached and was_sent(ModelShown()):
        cache.put(b"", note)
    return kernel


def _borrow_or_make(compile_it: _Compile, src: Any, target: Any, options: Any, **extra: Any) -> Any:
    if not isinstance(src, ASTSource):
        return compile_safely(src, target, options, **extra)
    kernel = _borrowed(compile_it, target.arch)
    if kernel:
        return kernel
    require_cached()
    with _one_at_a_time(cache_key(src.hash(), target.arch, options)):
        return _borrowed(compile_it, target.arch) or compile_safely(src, target, options, **extra)


@functools.cache
def _suffix(card: Card) -> str:
    return f"-gpuequiv-as-{cache_key(card)}"


def _lenders(arch: int) -> list[str]:
    own = posed_card()
    others = [card for card in CARDS.values() if card != own]
    # A compile stops at its card's limit on shared memory, so that must be the same.
    cards = [card for card in others if (card.number, card.shared_memory) == (arch, own.shared_memory)]
    if arch != HOST_ARCH:
        return list(map(_suffix, cards))
    cards += [card for card in others if card.number > arch]  # these compile this GPU's version too
    return [_PLAIN, *map(_suffix, cards)]


def _borrowed(compile_it: _Compile, arch: int) -> Any:
    for lender in _lenders(arch):
        token = _lender.set(lender)
        try:
            kernel = cached_only(compile_it)
        finally:
            _lender.reset(token)
        if kernel and kernel.asm.keys() >= {"source", "ptx"} and _has_same_source(kernel, compile_it):
            return kernel
    return None


def _has_same_source(kernel: Any, compile_it: _Compile) -> bool:
    theirs = kernel.asm["source"]
    answers = get_cache_manager(cache_key(_suffix(posed_card()), kernel.hash, theirs))
    if answers.get_file("same"):
        return True
    if first_ir(compile_it) != theirs:
        return False
    answers.put(b"", "same")
    return True


@contextmanager
def _one_at_a_time(name: str) -> Iterator[None]:
    """Cards run side by side. The second to need a compile waits for the first, and can then borrow it."""
    if COMPILE_LOCKS not in os.environ:  # in the user's own pytest
        yield
        return
    folder = Path(os.environ[COMPILE_LOCKS])
    folder.mkdir(parents=True, exist_ok=True)
    with (folder / name).open("w") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        yield
