"""The part of a failure's message that says where it starts, and how to make it happen again."""

from .model import Call, Located
from .text import many_lines, one_line


def located_text(call: Call) -> str:
    """A paragraph for each located launch, then the command that reruns one failing target."""
    lines = []
    for cell in call.cells:
        if cell.located:
            lines.append(one_line(f"{cell.target}: {cell.located.summary}"))
            lines += [f"  {line}" for line in _details(cell.located)]
    failing = sorted((cell for cell in call.cells if cell.rerun), key=lambda cell: cell.located is None)
    if failing:
        lines.append(one_line(f"Rerun it alone: {failing[0].rerun}"))
    return "\n".join(lines)


def _details(located: Located) -> list[str]:
    lines = []
    if located.comparison:
        comparison = located.comparison
        findings = [line for finding in comparison.findings for line in many_lines(finding)]
        measures = [str(measure) for measure in comparison.measures if not measure.passed]
        first, *rest = [*findings, *measures]
        lines += [f"{comparison.title}: {first}", *(f"  {line}" for line in rest)]
    if len(located.stretch) > 2:
        lines.append(f"The stretch is {', '.join(located.stretch)}.")
    lines += located.differences
    if located.repro_command:
        lines.append(f"Reproduce: {located.repro_command}")
    return [one_line(line) for line in lines]
