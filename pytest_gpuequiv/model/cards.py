"""A GPU model that a stand-in can pose as."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Card:
    """What code can learn of a GPU model, and the limits that it sets.

    Attributes:
        name: as it is typed, such as "a100".
        title: as the driver gives it, such as "NVIDIA A100-SXM4-80GB".
        number: its arch's, such as 80.
        sms: how many SMs it has.
        shared_memory: the bytes that one block may opt in to.
        threads_per_sm: the most threads that one SM holds.
        memory: its bytes of device memory, as CUDA reports them; 0 for as many as this GPU has.
    """

    name: str
    title: str
    number: int
    sms: int
    shared_memory: int
    threads_per_sm: int
    memory: int = 0

    @property
    def arch(self) -> str:
        """Such as "sm80"."""
        return f"sm{self.number}"

    @property
    def capability(self) -> tuple[int, int]:
        """Such as (8, 0)."""
        return divmod(self.number, 10)

    @property
    def shared_memory_per_sm(self) -> int:
        """In bytes. From sm80 on, the driver keeps 1 KiB of it for each block."""
        return self.shared_memory + (1024 if self.number >= 80 else 0)

    @property
    def blocks_per_sm(self) -> int:
        """The most blocks that one SM holds, as the toolkit's `cuda_occupancy.h` has it."""
        if self.number in (75, 86, 87, 88):
            return 16
        return 24 if self.number == 89 or self.number >= 110 else 32

    @property
    def has_clusters(self) -> bool:
        """Whether blocks can be launched in clusters."""
        return self.number >= 90

    @property
    def tensor_memory(self) -> int:
        """Its columns of tensor memory."""
        return 512 if 100 <= self.number < 120 else 0
