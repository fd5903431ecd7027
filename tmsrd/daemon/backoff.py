"""How long to wait before trying again."""

FIRST_S, LONGEST_S = 1.0, 60.0


def longer(wait_s: float) -> float:
    """The next wait, after one of `wait_s`, or after none."""
    return min(max(2 * wait_s, FIRST_S), LONGEST_S)
