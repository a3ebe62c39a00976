"""Writes a job's text as tokens, in the format that data/text/token_set.h describes."""

import array
import collections
import contextlib
import itertools
import json
import re
import struct
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from .errors import BadInput
from .records import SAMPLE, File, Record, heading
from .samples import (
    HEADINGS,
    ForEncoder,
    ForLanguageModel,
    Headings,
    Sample,
    describe_classes,
    number_classes,
)

if TYPE_CHECKING:
    from .tokenizer import Tokenizer

_NOT_LEARNT = 1 << 31
_ENTRY = struct.Struct("<qiii")
_ORIGIN = struct.Struct("<ii")
# The library takes about this many characters at once, and spreads them over the cores.
_BATCH = 1 << 20
_PIECE = 1 << 14
_MAX_CLASSES = 100_000
_MAX_ROWS = 1_000_000
_MAX_HEADING = 1000
# No tokenizer joins a word to the space after it, and few join a line's end to the next letter.
_CUTS = (re.compile(r"(?s).*\w(?= \w)"), re.compile(r"(?s).*\S\n(?=\w)"))


class _Split:
    def __init__(self, folder: Path, name: str, files: contextlib.ExitStack) -> None:
        self._tokens, self._index, self._origins = (
            files.enter_context(open(folder / f"{name}-{part}.bin", "w+b"))  # noqa: SIM115
            for part in ("tokens", "index", "origins")
        )
        self.samples = self.tokens = self.longest = self.cut = self.idle = self.without_system = 0

    def add(self, tokens: list[int], learnt: int, label: int, origin: tuple[int, int]) -> None:
        self._tokens.write(array.array("I", tokens))
        self._index.write(_ENTRY.pack(self.tokens, len(tokens), learnt, label))
        self._origins.write(_ORIGIN.pack(*origin))
        self.samples += 1
        self.tokens += len(tokens)
        self.longest = max(self.longest, len(tokens))
        self.idle += learnt == 0

    def renumber(self, numbers: list[int]) -> collections.Counter[int]:
        """Gives the labels their final numbers, and counts those."""
        counts: collections.Counter[int] = collections.Counter()
        self._index.seek(0)
        while block := self._index.read(_ENTRY.size << 16):
            self._index.seek(-len(block), 1)
            for *rest, label in _ENTRY.iter_unpack(block):
                self._index.write(_ENTRY.pack(*rest, numbers[label]))
                counts[numbers[label]] += 1
        return counts


def _pieces(blocks: Iterator[str]) -> Iterator[tuple[str, str]]:
    """Pieces whose tokens are those of the whole text, each after a few characters before it."""
    before = rest = ""
    for block in blocks:
        rest += block
        cut = next(
            filter(None, (pattern.match(rest, len(rest) - len(block)) for pattern in _CUTS)), None
        )
        if end := cut.end() if cut else len(rest) * (len(rest) > _BATCH):
            yield before, rest[:end]
            before, rest = rest[max(0, end - 8) : end], rest[end:]
    yield before, rest


@dataclass
class Corpus:
    tokenizer: "Tokenizer"
    progress: Callable[[float], None]
    folder: str
    # By split.
    files: dict[str, list[str]]
    task: str
    max_length: int
    vocabulary: int
    text: str
    targets: list[str]
    labelled: bool
    classes: list[str]
    fixed_classes: bool
    # As in data/text/tokenise.h.
    eval_may_lack_labels: bool
    notes: list[str]
    text_column: str
    trained_classes: list[str]

    _labels: dict[str, int] = field(default_factory=dict)
    _has_chats: bool = False
    _reported_at: float = 0
    _headings: list[str] = field(default_factory=list)
    _trained: Headings = field(default_factory=Headings)

    @property
    def causal(self) -> bool:
        return self.task == "causal_lm"

    @property
    def _has_rows(self) -> bool:
        """Whether a label is the cells of its columns, which the program then reads."""
        return self.task in ("multi_label", "regression")

    def write(self) -> None:
        folder = Path(self.folder)
        manifest: dict[str, Any] = {"format_version": 1, "notes": list(self.notes)}
        self._trained.text = self.text_column
        with contextlib.ExitStack() as stack:
            splits: dict[str, _Split] = {}
            for name, number, file in self._open():
                if name == "eval" and self.eval_may_lack_labels and self._lacks_labels(file):
                    manifest["notes"].append(f"left out {file.path.name}, for lack of labels")
                    continue
                if name not in splits:
                    splits[name] = _Split(folder, name, stack)
                has_windows = self.causal and file.kind == "txt"
                manifest.setdefault("windows", has_windows)
                (self._add_windows if has_windows else self._add_records)(
                    file, number, splits[name]
                )
            for name, split in splits.items():
                manifest[name] = {
                    key: getattr(split, key) for key in ("samples", "tokens", "longest")
                }
                manifest["notes"] += self._describe(name, split)
            manifest["pieces"] = self.tokenizer.pieces()
            if self.causal:
                manifest["chat"] = self._has_chats
                manifest["stop_tokens"] = self.tokenizer.stop_tokens(self._has_chats)
            elif self.labelled and self._has_rows:
                rows = self._number_rows(splits)
                manifest |= {"classes": rows, "targets": self._headings, "train_labels": len(rows)}
            elif self.labelled:
                manifest["classes"], notes = self._number_classes(splits)
                manifest["notes"] += notes
        if 0 < len(self._trained.text) <= _MAX_HEADING:
            manifest["text_column"] = self._trained.text.encode(errors="replace").decode()
        (folder / "tokens.json").write_text(json.dumps(manifest))

    def _open(self) -> Iterator[tuple[str, int, File]]:
        sizes = {path: Path(path).stat().st_size for paths in self.files.values() for path in paths}
        total = max(1, sum(sizes[path] for paths in self.files.values() for path in paths))
        done = 0

        def advance(bytes_read: int) -> None:
            if time.monotonic() > self._reported_at + 0.1:
                self._reported_at = time.monotonic()
                self.progress((done + bytes_read) / total)

        # The training files come first, since they show how to read the others.
        for name in sorted(self.files, key=lambda it: it != "train"):
            for number, path in enumerate(self.files[name]):
                yield name, number, File(path, advance)
                done += sizes[path]

    def _lacks_labels(self, file: File) -> bool:
        """Whether it is like a competition's test set, without answers or with -1 for each."""
        first = [it for _, it in itertools.islice(self._records(file), SAMPLE)]
        if self.causal:
            target = heading("".join(self.targets))
            prompts = [it for it in first if target or "prompt" in it]
            answers = [it.get(target or "completion") for it in prompts]
            return bool(prompts) and not target.isdecimal() and not any(answers)
        # Without the training set's column of labels, one of ids must not pass for that.
        columns = self._trained.targets
        if not columns or "0" in next(iter(first), {}):
            return all(len(it) < 2 for it in first)
        hides = self.task == "classification" and "-1" not in self._labels
        blanks = (None, "", -1, "-1") if hides else (None, "")
        return all(it.get(column) in blanks for it in first for column in columns)

    def _describe(self, name: str, split: _Split) -> list[str]:
        where = self.files[name][0]
        if split.samples == 0:
            raise BadInput(f"{where}: has no text to learn from")
        if self._has_chats and split.idle == split.samples and not split.cut:
            raise BadInput(
                f'{where}: no message has the role "assistant", so nothing would be learnt'
            )
        if self.causal and split.idle == split.samples:
            raise BadInput(
                f"{where}: no record has anything to learn "
                f"within data.max_length, {self.max_length}"
            )
        note = f"{'training' if name == 'train' else 'evaluation'} text: {split.tokens:,} tokens"
        note += (
            f" in {split.samples:,} samples, of which {split.cut:,} were cut to {self.max_length:,}"
        )
        notes = [note + f" and {split.idle:,} have no token to train on" * self.causal]
        if split.without_system:
            notes.append(
                f"warning: the chat template leaves the system message out of "
                f"{split.without_system:,} of those samples; to keep its text, put it at the "
                "start of a user's message"
            )
        return notes

    def _number_rows(self, splits: dict[str, _Split]) -> list[str]:
        """Evaluation's come first. The order is part of the fingerprint that checkpoints have."""
        rows = list(self._labels)
        if "eval" not in splits:
            return rows
        places = list(range(len(rows)))
        order = list(dict.fromkeys([*splits["eval"].renumber(places), *places]))
        for split in splits.values():
            split.renumber(sorted(places, key=order.__getitem__))
        return [rows[it] for it in order]

    def _number_classes(self, splits: dict[str, _Split]) -> tuple[list[str], list[str]]:
        where = self.files["train"][0]
        try:
            classes, numbers = number_classes(list(self._labels), self.classes, self.fixed_classes)
        except BadInput as error:
            raise BadInput(f"{where}: {error}") from None
        if len(classes) < 2:
            raise BadInput(f"{where}: has only one class")
        counts = {name: split.renumber(numbers) for name, split in splits.items()}
        return classes, [describe_classes(classes, counts["train"])]

    def _check(self, tokens: list[int], file: File) -> None:
        if tokens and (largest := max(tokens)) >= self.vocabulary:
            raise BadInput(
                f"{file.path}: has the token {largest:,}, but the model's vocabulary "
                f"has only {self.vocabulary:,}; is model.tokenizer its own?"
            )

    def _stream(self, file: File) -> Iterator[list[int]]:
        """Parts of the tokens that the whole file would give."""
        inner = self.tokenizer.inner
        probe = inner.encode("a")
        own = [i for i, sequence in enumerate(probe.sequence_ids) if sequence is not None] or [0]
        yield probe.ids[: own[0]]
        pieces = _pieces(file.blocks(_PIECE))
        while batch := list(itertools.islice(pieces, _BATCH // _PIECE)):
            texts = [text for before, piece in batch for text in (before, before + piece)]
            encoded = inner.encode_batch_fast(texts, add_special_tokens=False)
            for before, whole in zip(encoded[::2], encoded[1::2], strict=True):
                yield whole.ids[len(before) :]
        yield probe.ids[own[-1] + 1 :]

    def _add_windows(self, file: File, number: int, split: _Split) -> None:
        size, windows = self.max_length, 0
        rest: list[int] = []
        for tokens in self._stream(file):
            self._check(tokens, file)
            rest += tokens
            whole = len(rest) // size * size
            for start in range(0, whole, size):
                windows += 1
                split.add(rest[start : start + size], size - 1, 0, (number, windows))
            del rest[:whole]
        if windows == 0 and len(rest) > 1:
            split.add(rest, len(rest) - 1, 0, (number, 1))

    def _converter(self, first: list[Record]) -> Callable[[Record], Sample]:
        if self.causal:
            return ForLanguageModel(self.tokenizer, self.text, "".join(self.targets))
        encoder = ForEncoder(
            first, self.text, self.targets, self.labelled, self.task, self._trained
        )
        if self.labelled and not self._headings:
            self._trained = Headings(
                self.text_column or encoder.headings.text, encoder.headings.targets
            )
        self._headings = self._headings or encoder.targets
        return encoder

    def _records(self, file: File) -> Iterator[tuple[int, Record]]:
        # A class is no heading.
        classes = {*self.trained_classes, *self._labels}
        given = [self.text, *self.targets]
        if {heading(it) for it in classes}.isdisjoint(self._trained.targets):
            given += [self._trained.text, *self._trained.targets]
        named = [heading(it) for it in given if it and not it.isdecimal()]
        has_labels = self.labelled and not self.causal
        return file.records([*HEADINGS, *named], classes if has_labels else None)

    def _samples(self, file: File) -> Iterator[tuple[int, Sample]]:
        records = self._records(file)
        first = list(itertools.islice(records, SAMPLE))
        convert: Callable[[Record], Sample] | None = None
        for line, record in itertools.chain(first, records):
            try:
                convert = convert or self._converter([it for _, it in first])
                sample = convert(record)
                (sample.text + sample.label).encode()
            except BadInput as error:
                raise file.fault(line, error) from None
            except UnicodeEncodeError:
                raise file.fault(line, "has half of a surrogate pair") from None
            yield line, sample

    def _batches(self, file: File) -> Iterator[list[tuple[int, Sample]]]:
        batch: list[tuple[int, Sample]] = []
        size = 0
        for line, sample in self._samples(file):
            if batch and (size > _BATCH or sample.is_chat != batch[0][1].is_chat):
                yield batch
                batch, size = [], 0
            batch.append((line, sample))
            size += len(sample.text) + 200
        if batch:
            yield batch

    def _add_records(self, file: File, number: int, split: _Split) -> None:
        inner = self.tokenizer.inner
        for batch in self._batches(file):
            is_chat = batch[0][1].is_chat
            self._has_chats |= is_chat
            encoded = inner.encode_batch(
                [it.text for _, it in batch], add_special_tokens=not is_chat
            )
            for (line, sample), encoding in zip(batch, encoded, strict=True):
                tokens = encoding.ids
                split.cut += len(tokens) > self.max_length
                split.without_system += sample.lacks_system
                self._check(tokens, file)
                if self.causal:
                    tokens = _marked(tokens[: self.max_length], encoding, sample.learnt)
                    learnt = sum(token < _NOT_LEARNT for token in tokens[1:])
                    split.add(tokens, learnt, 0, (number, line))
                    continue
                if not tokens:
                    raise file.fault(line, "has no text")
                label = self._labels.setdefault(sample.label, len(self._labels))
                if label >= (most := _MAX_ROWS if self._has_rows else _MAX_CLASSES):
                    kind = "different targets" if self._has_rows else "classes"
                    raise file.fault(line, f"makes over {most:,} {kind}; is data.target right?")
                split.add(_shortened(tokens, encoding, self.max_length), 1, label, (number, line))


def _marked(tokens: list[int], encoding: Any, learnt: list[range] | None) -> list[int]:
    """A token is learnt if it ends in a part that is."""
    if learnt is None:
        return tokens
    return [
        token if any(part.start < end <= part.stop for part in learnt) else token | _NOT_LEARNT
        for token, (_, end) in zip(tokens, encoding.offsets, strict=False)
    ]


def _shortened(tokens: list[int], encoding: Any, size: int) -> list[int]:
    """The special tokens at its end stay."""
    if len(tokens) <= size:
        return tokens
    added = sum(1 for _ in itertools.takewhile(lambda it: it is None, encoding.sequence_ids[::-1]))
    return (tokens[: max(0, size - added)] + tokens[len(tokens) - added :])[:size]
