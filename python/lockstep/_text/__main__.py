"""Answers the program's requests about text."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from .corpus import Corpus
from .serve import say, serve


def _answer(requests: Iterator[dict[str, Any]]) -> None:
    folder = next(requests)["folder"]
    from .tokenizer import Tokenizer

    tokenizer = Tokenizer(folder)
    say(has_template=tokenizer.has_template)
    for request in requests:
        match request.pop("do"):
            case "tokenise":
                Corpus(tokenizer, progress=lambda it: say(progress=it), **request).write()
                say()
            case "encode":
                tokens = tokenizer.prompt(**request)
                say(tokens=tokens, stop_tokens=tokenizer.stop_tokens(request["chat"]))
            case "decode":
                say(text=tokenizer.continuation(**request))
            case "export":
                tokenizer.export(Path(request["folder"]), request["chat"])
                say()


serve(_answer)
