"""Settings as they travel to a child: lines such as "poison.pattern=32765". native/settings.c reads them too."""

from ..model.targets import Variation

PROCESS_SETTINGS = "GPUEQUIV_SETTINGS"  # the variable with those that last as long as the process


def to_lines(by_instrument: Variation) -> str:
    lines = []
    for instrument, settings in by_instrument.items():
        for name, value in settings.items():
            text = str(value).replace("\n", " ")
            lines.append(f"{instrument}.{name}={text}\n")
    return "".join(lines)


def from_lines(lines: str) -> dict[str, dict[str, str]]:
    by_instrument: dict[str, dict[str, str]] = {}
    for line in filter(None, lines.split("\n")):
        key, _, value = line.partition("=")
        instrument, _, name = key.partition(".")
        by_instrument.setdefault(instrument, {})[name] = value
    return by_instrument
