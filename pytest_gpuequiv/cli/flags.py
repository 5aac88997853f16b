"""Argument types that several verbs share."""

import argparse
from typing import Any


class Accumulate(argparse.Action):
    """For a list of requirements: giving the flag again adds to it, and so never drops one."""

    def __call__(self, parser: Any, namespace: Any, values: Any, option_string: str | None = None) -> None:
        earlier = getattr(namespace, self.dest)
        setattr(
            namespace, self.dest, values if earlier is None else earlier and values and f"{earlier},{values}"
        )
