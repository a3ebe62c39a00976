"""Answers the program's request for a table."""

import gc
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from .._text.serve import say, serve


def _answer(requests: Iterator[dict[str, Any]]) -> None:
    request = next(requests)
    from .parse import Parser, Settings

    # Rows make no cycles, and looking for some would double the time.
    gc.disable()
    parser = Parser(Settings(**request["settings"]), lambda it: say(progress=it))
    parser.write(request["files"], Path(request["folder"]))
    say()


serve(_answer)
