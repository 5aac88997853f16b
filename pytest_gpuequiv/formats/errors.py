"""What the readers of users' files raise."""


class UnreadableFile(ValueError):
    """A file is damaged, or is not what its name says."""
