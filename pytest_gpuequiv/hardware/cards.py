"""The cards that a GPU can stand in for. docs/stand-ins.md lists them.

The limits of each arch are those of CCCL's `arch_traits.h`. This module needs only the standard library, since
a user's own interpreter loads it too.
"""

import re
from collections.abc import Iterable, Mapping
from typing import Any

from ..model.cards import Card
from ..suggest import did_you_mean
from .archs import PRODUCTS, cuda_arch, split_names

THREADS_PER_BLOCK, REGISTERS_PER_BLOCK, WARP = 1024, 65536, 32  # on every arch here
_MIB, _GIB = 1 << 20, 1 << 30
_OLDEST_ARCH = 70  # Triton and the CUDA 12 tools compile for nothing older

# By arch: the bytes of shared memory that a block may opt in to, and the threads that an SM holds.
_ARCH_LIMITS = {
    70: (98304, 2048),
    75: (65536, 1024),
    80: (166912, 2048),
    86: (101376, 1536),
    87: (166912, 1536),
    89: (101376, 1536),
    90: (232448, 2048),
    100: (232448, 2048),
    103: (232448, 2048),
    110: (232448, 1536),
    120: (101376, 1536),
    121: (101376, 1536),
}


# The first of each arch is its typical card. Its memory is the total that CUDA reports on Linux, which is less than the
# size on the box, and varies by up to 2% with the driver.
CARDS = {
    name: Card(name, title, number, sms, *_ARCH_LIMITS[number], mib * _MIB)
    for name, title, number, sms, mib in (
        ("t4", "Tesla T4", 75, 40, 14912),
        ("a100", "NVIDIA A100-SXM4-80GB", 80, 108, 81151),
        ("rtx3090", "NVIDIA GeForce RTX 3090", 86, 82, 24123),
        ("a10", "NVIDIA A10", 86, 72, 22513),
        ("rtx4090", "NVIDIA GeForce RTX 4090", 89, 128, 24080),
        ("l4", "NVIDIA L4", 89, 58, 22565),
        ("l40", "NVIDIA L40", 89, 142, 45468),
        ("h100", "NVIDIA H100 80GB HBM3", 90, 132, 81079),
        ("h20", "NVIDIA H20", 90, 78, 97285),
        ("b200", "NVIDIA B200", 100, 148, 182631),
        ("b300", "NVIDIA B300 SXM6 AC", 103, 148, 274114),
        ("rtx5090", "NVIDIA GeForce RTX 5090", 120, 170, 32109),
        ("gb10", "NVIDIA GB10", 121, 48, 122502),
    )
}
COMMON = ("t4", "a100", "rtx4090", "b200", "rtx5090")  # one card of each generation
CARD_KEYS = ("arch", "sms", "title", "shared_memory", "threads_per_sm", "memory_gib")


def parse_cards(value: str | Iterable[object], cards: Mapping[str, Card]) -> tuple[Card, ...]:
    """The cards meant by a list of their names, of archs, "common" or "all". Raises ValueError for others."""
    names = [name.lower() for name in split_names(value)]
    if not names:
        raise ValueError("the list of cards is empty (an unset variable?): name at least one, such as a100")
    found: list[Card] = []
    groups = {"all": tuple(cards), "common": COMMON}
    for name in names:
        found += [_card_named(member, cards) for member in groups.get(name, [name])]
    return tuple(dict.fromkeys(found))


def typical_card(arch: str, cards: Mapping[str, Card]) -> Card | None:
    return next((card for card in cards.values() if card.arch == arch), None)


def _card_named(name: str, cards: Mapping[str, Card]) -> Card:
    if name in cards:
        return cards[name]
    arch = cuda_arch(name)
    typical = typical_card(f"sm{arch.number}", cards) if arch else None
    # Another product of the same arch has another name and SM count, so it is not taken in silence.
    if typical and name not in PRODUCTS and not name.startswith("rtx"):
        return typical
    guess = f" ({typical.name} has its arch)" if typical else did_you_mean(name, [*cards, "common"])
    raise ValueError(
        f"unknown card {name!r}{guess}: choose from {', '.join(cards)}, an arch of theirs, common or all; "
        "or describe it under [cards] in the config file"
    )


def described_card(name: str, table: Mapping[str, Any]) -> Card:
    """A card from the config file. What it leaves out comes from the built-in card of its name, or its arch."""
    if name in ("all", "common") or not re.fullmatch(r"[a-z][a-z0-9_.-]*", name):
        raise ValueError(f"a card cannot be called {name!r}: use small letters, digits and -")
    values: dict[str, Any] = {"title": name}
    if name in CARDS:
        values = {"title": CARDS[name].title, "arch": CARDS[name].arch, "sms": CARDS[name].sms}
    values |= table
    arch = cuda_arch(str(values.get("arch", name)))
    if arch is None or arch.number < _OLDEST_ARCH:
        raise ValueError(f'cards.{name} needs an arch of sm{_OLDEST_ARCH} or later, such as arch = "sm86"')
    defaults = dict(zip(("shared_memory", "threads_per_sm"), _ARCH_LIMITS.get(arch.number, ()), strict=False))
    values = defaults | values
    for key in ("sms", "shared_memory", "threads_per_sm", *values.keys() & {"memory_gib"}):
        if type(values.get(key)) is not int or not 0 < values[key] < 2**31:
            raise ValueError(f"cards.{name} needs {key}, as a whole number above 0")
    if not re.fullmatch(r"[!-~][ -~]{0,200}", str(values["title"])):
        raise ValueError(f"cards.{name}: its title must be one short line of ASCII, as the driver gives it")
    limits = values["sms"], values["shared_memory"], values["threads_per_sm"]
    memory = values.get("memory_gib", 0) * _GIB or (CARDS[name].memory if name in CARDS else 0)
    return Card(name, str(values["title"]), arch.number, *limits, memory)
