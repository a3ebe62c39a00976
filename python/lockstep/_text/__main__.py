"""Answers the program's requests. Each is a line of JSON, and so is each answer."""

import json
import sys
from pathlib import Path
from typing import Any

from .corpus import Corpus
from .errors import BadInput


def _say(**answer: Any) -> None:
    print(json.dumps(answer), flush=True)


def _serve() -> None:
    # Here, so that a missing library is reported like any other fault.
    from .tokenizer import Tokenizer

    tokenizer = Tokenizer(json.loads(sys.stdin.readline())["folder"])
    _say(has_template=tokenizer.has_template)
    for line in sys.stdin:
        request = json.loads(line)
        match request.pop("do"):
            case "tokenise":
                Corpus(tokenizer, progress=lambda it: _say(progress=it), **request).write()
                _say()
            case "encode":
                _say(tokens=tokenizer.prompt(**request), stop_tokens=tokenizer.stop_tokens())
            case "decode":
                _say(text=tokenizer.continuation(**request))
            case "save":
                tokenizer.save(Path(request["folder"]))
                _say()


try:
    _serve()
except ModuleNotFoundError as error:
    _say(missing=error.name)
except (BadInput, OSError) as error:
    _say(error=str(error))
