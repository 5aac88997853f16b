"""Collects what each stage of a table comparison has to say."""

from dataclasses import dataclass, field

from ..result import Comparison, Measure, Verdict


@dataclass
class Remarks:
    """Any finding fails the comparison."""

    subject: str = ""
    measures: list[Measure] = field(default_factory=list)
    findings: list[str] = field(default_factory=list)
    hints: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    def count(self, name: str, observed: int, allowed: int = 0) -> None:
        if observed:
            self.measures.append(Measure(name, observed, allowed))

    def comparison(self, check: str, verdict: Verdict) -> Comparison:
        return Comparison(
            check,
            verdict,
            self.subject,
            measures=tuple(self.measures),
            findings=tuple(self.findings),
            hints=tuple(self.hints),
            notes=tuple(self.notes),
        )


def rows(count: int) -> str:
    return f"{count:,} row{'s' * (count != 1)}"
