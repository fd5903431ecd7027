"""How long to wait: before giving up on a part, and before trying again."""

FIRST_S, LONGEST_S = 1.0, 60.0
SLACK_S = 30


def longer(wait_s: float) -> float:
    """The next wait, after one of `wait_s`, or after none."""
    return min(max(2 * wait_s, FIRST_S), LONGEST_S)


def patience_s(interval_s: int) -> float:
    """A collector or plugin that shows no progress for this long is taken to hang."""
    return 2 * interval_s + SLACK_S


def beat_s(interval_s: int) -> float:
    """How often a process looks at itself, and reports."""
    return min(max(interval_s / 10, 1), 5)
