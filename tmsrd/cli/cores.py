"""How torch's threads behave beside other work."""

import os


def share_cores() -> None:
    """Call before importing torch. Its idle threads spin by default, which is very slow on a busy host."""
    os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")
