"""Finds the config file and reads its TOML. It imports nothing that only checking the settings needs."""

import json
from pathlib import Path
from typing import Any

_MAX_DEPTH = 100  # of tables and lists


def nearest_table(start: Path) -> tuple[Any, Path] | None:
    """Return our table in the nearest config file at or above `start`, and that file. None if there is none."""
    start = start.absolute()
    for folder in (start, *start.parents):
        found = []
        for path in filter(Path.is_file, (folder / "gpuequiv.toml", folder / "pyproject.toml")):
            try:
                table = _read_table(path)
            except (ValueError, TypeError) as error:
                raise ValueError(f"{path}: {error}") from None
            if table is not None:
                found.append((table, path))
        if len(found) > 1:
            raise ValueError(
                f"{folder} has both gpuequiv.toml and [tool.gpuequiv] in pyproject.toml: keep one"
            )
        if found:
            return found[0]
    return None


def _parse_toml(text: str) -> dict[str, Any]:
    import tomllib  # a slow import

    problem = f"it is nested more than {_MAX_DEPTH} levels deep, the limit"
    try:
        data = tomllib.loads(text)
    except RecursionError:
        raise ValueError(problem) from None
    level: list[Any] = [data]
    for _ in range(_MAX_DEPTH + 1):
        containers = [item.values() if isinstance(item, dict) else item for item in level]
        level = [item for items in containers for item in items if isinstance(item, dict | list)]
    if level:
        raise ValueError(problem)
    return data


def _read_table(path: Path) -> Any:
    """Our table in a TOML file; None if it has none."""
    text = path.read_text(json.detect_encoding(path.read_bytes()), errors="replace")
    own = path.name == "gpuequiv.toml"
    if not own and "gpuequiv" not in text:
        return None
    data = _parse_toml(text)
    if own and "tool" not in data:
        return data
    for name in ("pytest-gpuequiv", "pytest_gpuequiv"):
        if name in data.get("tool", {}):
            raise ValueError(f"[tool.{name}] must be called [tool.gpuequiv]")
    return data.get("tool", {}).get("gpuequiv")
