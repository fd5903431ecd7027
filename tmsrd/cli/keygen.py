"""`tmsrd keygen`."""

import os
from pathlib import Path

import click

from tmsrd.cli.options import PATH
from tmsrd.errors import TmsrdError
from tmsrd.federation.keys import new_key, public_word

MAX_KEY_BYTES = 10_000


@click.command("keygen")
@click.option(
    "-o", "--output", "path", type=PATH, default="federation.key", show_default=True, help="The private key's file."
)
def command(path: Path) -> None:
    """Make a key for federation, and print its public half, which every peer lists under `federation.peers`.

    A key that is there already is kept, and its public half is printed again.
    """
    try:
        with open(path, "x", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
            file.write(new_key())
        news = f"Wrote the private key to {path}."
    except FileExistsError:
        news = f"{path} is there already, and is kept."
    try:
        with path.open(encoding="utf-8-sig") as file:
            word = public_word(file.read(MAX_KEY_BYTES))
    except ValueError:
        raise TmsrdError(f"{path}: is there already, and is not a federation key. Name another file.") from None
    click.echo(f"{news} Name it in `federation.key`, and give the other peers only this:", err=True)
    click.echo(word)
