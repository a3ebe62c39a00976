"""Turns records into the texts that are to be tokenised, with what is to be learnt of each."""

import collections
import difflib
import functools
import json
import unicodedata
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from .errors import BadInput
from .records import Record, heading, is_number

if TYPE_CHECKING:
    from .tokenizer import Message, Tokenizer

_TEXTS = ("text", "sentence", "content")
_LABELS = ("label", "labels", "target", "class", "category", "sentiment")
HEADINGS = (*_TEXTS, *_LABELS, "prompt", "completion", "messages")
_MAX_MESSAGES = 1024
# As in data/targets.h.
CELL_SEPARATOR = "\x1f"


@dataclass
class Sample:
    text: str
    # The characters that are learnt, if not all are.
    learnt: list[range] | None = None
    # The chat template has written any special tokens.
    is_chat: bool = False
    # The chat template has left out a system message.
    lacks_system: bool = False
    label: str = ""


def _columns_of(record: Record) -> str:
    return "its columns are " + ", ".join(json.dumps(it[:40]) for it in list(record)[:12])


def _find(record: Record, key: str, wanted: str) -> str:
    if heading(wanted) in record:
        return heading(wanted)
    if wanted.isdecimal() and int(wanted) < len(record):
        return list(record)[int(wanted)]
    raise BadInput(f"has no column {json.dumps(wanted)} for {key}; {_columns_of(record)}")


def _first(record: Record, names: Iterable[str]) -> str:
    return next((name for name in names if name in record), "")


def _text(value: Any, column: str) -> str:
    if value is None:
        raise BadInput(f"has no {json.dumps(column)}")
    if not isinstance(value, str | int | float):
        raise BadInput(f"its {json.dumps(column)} must be text")
    return str(value)


@functools.lru_cache(64)
def _seems_assistant(role: str) -> bool:
    """Whether it is another name for that role, or a misspelling of it."""
    if role == "assistant":
        return False
    is_near = difflib.SequenceMatcher(None, role[:40], "assistant").ratio() >= 0.8
    return is_near or role in ("ai", "bot", "gpt", "model")


def _messages(value: Any, column: str) -> list["Message"]:
    # A table holds them as JSON.
    if isinstance(value, str):
        try:
            value = json.loads(value)
        except (ValueError, RecursionError):
            value = None
    if not isinstance(value, list) or not 0 < len(value) <= _MAX_MESSAGES:
        raise BadInput(
            f"its {json.dumps(column)} must be a list of 1 to {_MAX_MESSAGES:,} messages"
        )
    messages = []
    for number, given in enumerate(value, 1):
        # Parquet gives each message the fields of all.
        fields = given.items() if isinstance(given, dict) else ()
        message = {heading(key): it for key, it in fields if it is not None}
        has_content = isinstance(message.get("content"), str) or "tool_calls" in message
        if not isinstance(message.get("role"), str) or not has_content:
            raise BadInput(f"message {number} needs a role and a content, both as text")
        role = unicodedata.normalize("NFKC", heading(message["role"]))
        if _seems_assistant(role):
            raise BadInput(
                f"message {number} has the role {json.dumps(role[:40])}, "
                'but only the role "assistant" is learnt'
            )
        # Many chat templates drop a message whose role they do not know.
        if (bare := role.strip(".:")) != role and bare in ("system", "user"):
            raise BadInput(
                f'message {number} has the role {json.dumps(role[:40])}; did you mean "{bare}"?'
            )
        messages.append(message | {"role": role})
    return messages


class ForLanguageModel:
    """`text` and `target` are the job's. Each record has its own form."""

    def __init__(self, tokenizer: "Tokenizer", text: str, target: str) -> None:
        self._tokenizer, self._text, self._target = tokenizer, text, target

    def __call__(self, record: Record) -> Sample:
        given = {key: it for key, it in record.items() if it is not None and it != ""}
        if self._target:
            prompt = _find(record, "data.text", self._text or "prompt")
            return self._pair(record, prompt, _find(record, "data.target", self._target))
        column = _find(record, "data.text", self._text) if self._text else ""
        if isinstance(record.get(column), list) or (not column and "messages" in given):
            column = column or "messages"
            return self._chat(record, _messages(record[column], column), 0)
        if not column and ("prompt" in given or "completion" in given):
            return self._pair(record, "prompt", "completion")
        column = column or _first(record, _TEXTS) or ("0" if list(record) == ["0"] else "")
        if not column and {"instruction", "output"} <= record.keys():
            raise BadInput(
                "is in Alpaca's format; join each instruction and input as a prompt, with the "
                "output as its completion, or set data.text=instruction and data.target=output "
                "to do without the inputs"
            )
        if not column:
            raise BadInput(
                "needs text, messages, or prompt and completion, or else data.text; "
                + _columns_of(record)
            )
        return Sample(_text(record[column], column))

    def _pair(self, record: Record, prompt: str, completion: str) -> Sample:
        if isinstance(record.get(prompt), list):
            asked = _messages(record[prompt], prompt)
            return self._chat(
                record, asked + _messages(record.get(completion), completion), len(asked)
            )
        start = _text(record.get(prompt), prompt)
        whole = start + _text(record.get(completion), completion)
        return Sample(whole, [range(len(start), len(whole))])

    def _chat(self, record: Record, messages: list["Message"], first: int) -> Sample:
        tools = record.get("tools") or None
        text, learnt = self._tokenizer.chat(messages, first, tools)
        return Sample(text, learnt, True, self._tokenizer.drops_system(messages, tools))


@dataclass
class Headings:
    """Those of the columns that a model learns from, as far as they are known."""

    text: str = ""
    targets: list[str] = field(default_factory=list)


class ForEncoder:
    """It chooses its columns from a file's first records. Without `labelled` it needs no label."""

    def __init__(
        self,
        first: list[Record],
        text: str,
        targets: list[str],
        labelled: bool,
        task: str,
        trained: Headings,
    ) -> None:
        record = first[0]
        if not labelled and len(record) == 1:
            text = "0"
        self._task = task
        usual_texts = filter(None, (trained.text, *_TEXTS))
        self._text = _find(record, "data.text", text) if text else _first(record, usual_texts)
        self.targets = [_find(record, "data.target", it) for it in targets if labelled]
        if labelled and not targets and (usual := _first(record, (*trained.targets, *_LABELS))):
            self.targets = [usual]
        is_labelled = labelled or _first(record, _LABELS)
        if trained.text and not self._text and not is_labelled and "0" not in record:
            raise BadInput(
                f"has no column {json.dumps(trained.text)}, which the model was trained on, "
                f"and so needs data.text to name one; {_columns_of(record)}"
            )
        # Of two columns, that with the longer cells is the text.
        others = [name for name in record if name not in (self._text, *self.targets)]
        others.sort(key=lambda name: sum(len(str(it.get(name))) for it in first))
        if len(record) == max(2, len(self.targets) + 1):
            self._text = self._text or (others.pop() if others else "")
            self.targets = self.targets or (others[-1:] if labelled else [])
        if not self._text or (labelled and not self.targets):
            key = "data.target" if self._text else "data.text"
            raise BadInput(f"needs {key} to name a column; {_columns_of(record)}")

    @property
    def headings(self) -> Headings:
        """The numbers that stand for a table's missing headings say nothing of another file."""
        text = "" if self._text.isdecimal() else self._text
        return Headings(text, [it for it in self.targets if not it.isdecimal()])

    def __call__(self, record: Record) -> Sample:
        cells = [self._cell(record.get(column), column) for column in self.targets]
        return Sample(_text(record.get(self._text), self._text), label=CELL_SEPARATOR.join(cells))

    def _cell(self, value: Any, column: str) -> str:
        if self._task == "multi_label" and len(self.targets) == 1:
            return (
                list_text(value)
                if isinstance(value, list)
                else _text("" if value is None else value, column)
            )
        cell = unicodedata.normalize("NFKC", _text(value, column)).strip()
        if not cell or cell == "nan":
            raise BadInput(f"has no {json.dumps(column)}")
        if self._task == "regression" and not is_number(cell.replace(",", ".")):
            raise BadInput(
                f"its {json.dumps(column)} is {json.dumps(cell[:60])}, which is not a number"
            )
        if not is_number(cell) or not float(cell).is_integer():
            return cell
        # A float would merge labels of over 15 digits.
        return str(int(cell) if cell.isdecimal() and len(cell) < 100 else int(float(cell)))


def list_text(items: list[Any]) -> str:
    return json.dumps([str(it) for it in items], ensure_ascii=False)


def number_classes(labels: list[str], known: list[str], fixed: bool) -> tuple[list[str], list[int]]:
    """The classes, and each label's number. They are the `known` if `fixed`, or if those fit."""
    names = {name.casefold(): i for i, name in enumerate(known)} | {
        it: i for i, it in enumerate(known)
    }
    numbers = [names.get(label, names.get(label.casefold(), -1)) for label in labels]
    if known and min(numbers, default=0) >= 0:
        return known, numbers
    if all(label.isdecimal() and int(label) < 10_000 for label in labels):
        numbers = [int(label) for label in labels]
        count = max(numbers, default=0) + 1
        if count == len(known) or (fixed and count < len(known)):
            return known, numbers
        if not fixed:
            return [str(index) for index in range(count)], numbers
    if fixed:
        strange = next(it for it in labels if it not in names and it.casefold() not in names)
        raise BadInput(f"the label {json.dumps(strange)} is none of the model's classes")
    spellings: dict[str, str] = {}
    for label in labels:
        if (other := spellings.setdefault(label.casefold().rstrip("."), label)) != label:
            raise BadInput(
                f"the labels {json.dumps(other[:60])} and {json.dumps(label[:60])} differ only in "
                "letter case or a full stop; spell one class one way, and two classes apart"
            )
    in_order = sorted(labels, key=float if all(map(is_number, labels)) else str)
    places = {name: index for index, name in enumerate(in_order)}
    return in_order, [places[label] for label in labels]


def describe_classes(classes: list[str], counts: collections.Counter[int]) -> str:
    shown = [f"{name[:60]} ({counts[index]:,})" for index, name in enumerate(classes[:12])]
    more = f", and {len(classes) - 12:,} more" if len(classes) > 12 else ""
    return f"{len(classes):,} classes: {', '.join(shown)}{more}"
