"""Answers the program's request for a table, or for the images in Parquet files."""

import gc
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from .._text.serve import say, serve


def _answer(requests: Iterator[dict[str, Any]]) -> None:
    request = next(requests)
    from . import images, parse

    def report(share: float) -> None:
        say(progress=share)

    settings, files, folder = request["settings"], request["files"], Path(request["folder"])
    if request["do"] == "pictures":
        images.Extractor(images.Settings(**settings), files, report).write(folder)
    else:
        # Rows make no cycles, and looking for some would double the time.
        gc.disable()
        parse.Parser(parse.Settings(**settings), report).write(files, folder)
    say()


serve(_answer)
