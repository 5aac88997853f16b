"""The card that this process stands in for, and the errors that only that card would, or would not, have."""

import functools

from ..model.cards import Card
from ..model.states import RunStatus
from ..probe.inside import explained, settings


@functools.cache
def posed_card() -> Card:
    """Only a stand-in's process has one."""
    own = settings("stand_in")
    return Card(
        own["name"],
        own["title"],
        number=int(own["number"]),
        sms=int(own["sms"]),
        shared_memory=int(own["shared_memory"]),
        threads_per_sm=int(own["threads_per_sm"]),
    )


def fails_on_card(error: Exception, why: str) -> Exception:
    """Mark an error as one that the card would have too."""
    return explained(error, RunStatus.ERROR, f"on {posed_card().title}, {why.rstrip('.')}.")


def fails_only_here(error: Exception, why: str) -> Exception:
    """Mark an error as this GPU's alone: the code is built for the card, and cannot run here."""
    return explained(error, RunStatus.COMPILES, f"{why}.")


def compiler_lacks_card(error: Exception, why: str) -> Exception:
    """Mark an error as that of a compiler which is too old for the card."""
    return explained(error, RunStatus.UNAVAILABLE, f"{why}: a later release may.")
