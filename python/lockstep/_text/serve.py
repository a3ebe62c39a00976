"""Talks to the program. Each request is a line of JSON, and so is each answer."""

import json
import sys
from collections.abc import Callable, Iterator
from typing import Any

from .errors import BadInput


def say(**answer: Any) -> None:
    print(json.dumps(answer), flush=True)


def serve(answer: Callable[[Iterator[dict[str, Any]]], None]) -> None:
    """`answer` imports its libraries itself, so that a missing one is reported like any fault."""
    try:
        sys.stdin.readline()
        say()
        answer(map(json.loads, sys.stdin))
    except ModuleNotFoundError as error:
        say(missing=error.name)
    except (BadInput, OSError) as error:
        say(error=str(error))
