"""pyshark's reader of a pipe, mended."""

import asyncio

from pyshark.capture.pipe_capture import PipeCapture


class Tshark(PipeCapture):  # type: ignore[misc]
    failed = False

    async def _cleanup_subprocess(self, process: asyncio.subprocess.Process) -> None:
        """pyshark kills a tshark that is already exiting, which loses its exit code and passes for a crash."""
        if self._eof_reached:
            self.failed = await process.wait() != 0
        elif process.returncode is None:
            process.kill()
            assert process.stdout
            await process.stdout.read()
            await process.wait()
