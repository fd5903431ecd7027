"""A training process that fails in set ways. It imports no torch, so it starts at once."""

import os
import signal
import time


def failing(job, pipe, debug):
    """Each life takes the next fault in `job.script`, or sends the next message there."""
    with (job.folder / "lives").open("ab") as lives:
        step = job.script[lives.tell()]
        lives.write(b".")
    pipe.recv_bytes()  # unpickling a Tick would import torch
    if step == "crash":
        os.kill(os.getpid(), signal.SIGKILL)
    if step != "silence":
        pipe.send_bytes(step)
    time.sleep(600)
