"""What each run of a wrapped test did with shared files, as the user's pytest learns it from `OwnFiles`."""

from dataclasses import dataclass, field


@dataclass
class FileUse:
    """What one run of a test did with files that other targets can see. Paths are absolute."""

    read: set[str] = field(default_factory=set)  # before it wrote them
    written: set[str] = field(default_factory=set)
    digests: dict[str, bytes] = field(default_factory=dict)  # of what it left in those
    # It built on what it found in these, as a cache or a log does.
    updated: set[str] = field(default_factory=set)
    foreign: set[str] = field(default_factory=set)  # it read these after its own version had been replaced
    private: set[str] = field(default_factory=set)  # the names that `tempfile` has made up since the last run
    took_turn: bool = False
    fixture_took_turn: bool = False  # a shared fixture did, so the whole run was in turn
    looked_first: bool = False  # it may have written a file only because it was missing before the turn


class FileWriters:
    """Which targets have written each file in this session."""

    def __init__(self) -> None:
        self._labels: dict[str, set[str]] = {}
        self._updated: set[str] = set()

    def add(self, label: str, use: FileUse) -> None:
        self._updated |= use.updated
        for path in use.written:
            self._labels.setdefault(path, set()).add(label)

    def clash(self, label: str, use: FileUse) -> str:
        """Say which other target's file a run read, if it read one."""
        for path in sorted(use.foreign - self._updated):
            others = sorted(self._labels.get(path, set()) - {label})
            if others:
                return (
                    f"it read {path}, which it had written and {' or '.join(others)} then overwrote. "
                    "Give each target its own file, as tmp_path_factory does."
                )
        return ""
