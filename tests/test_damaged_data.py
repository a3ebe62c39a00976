"""Seeded damage to the files that Python parses. Each is read, or refused with a message.

DAMAGES=20000 ./dev pytest tests/test_damaged_data.py is the long form.
"""

import gzip
import json
import os
import random
import shutil
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from lockstep._table import images, parse
from lockstep._text import parquet, records
from lockstep._text.corpus import Corpus
from lockstep._text.errors import BadInput
from lockstep._text.tokenizer import Tokenizer
from tests.images import write_classes
from tests.language import chats, labelled, tokenizer_of, write_records
from tests.test_parquet_images import publish
from tests.test_tables import houses

DAMAGES = int(os.environ.get("DAMAGES", "100"))
SEED = int(os.environ.get("SEED", "1"))
PIECES = [
    *(bytes([it]) for it in b"\0\n\r\t\"',;[]{}:-.\xff\xc3"),
    *(b"null", b"true", b"1e999", b"NaN", b"9" * 400, b"\\ud800", b"[]", b"{}", b'""', b"[" * 3000),
    *(b"\xef\xbb\xbf", b"\xff\xfe", b"0000-00-00", b"9999-12-31T23:59:60+99:00"),
]


def damaged(contents, draw):
    for _ in range(draw.randint(1, 3)):
        at, other = draw.randrange(len(contents) + 1), draw.randrange(len(contents) + 1)
        new = draw.choice([b"", draw.randbytes(1), draw.choice(PIECES), contents[other:][:20]])
        # A piece of the same length leaves a binary file's offsets right.
        old = draw.choice([0, len(new), len(new), draw.randrange(30)])
        contents = contents[:at] + new + contents[at + old :]
    return contents


def with_damaged_value(contents, draw):
    """Still JSON, but with one value of another kind."""
    records = [json.loads(line) for line in contents.splitlines()]
    holder, key = records, draw.randrange(len(records))
    while isinstance(holder[key], dict | list) and holder[key] and draw.random() < 0.85:
        holder = holder[key]
        key = draw.choice(list(holder) if isinstance(holder, dict) else range(len(holder)))
    holder[key] = draw.choice(
        [None, True, -1, 1e308, 10**400, "", "\ud800", [], {}, [[1]], {"a": 1}]
    )
    return "".join(json.dumps(it) + "\n" for it in records).encode()


def table(task, target):
    settings = parse.Settings(task, [target], [], [], [], "", None, True, None, [])
    return lambda file, out: parse.Parser(settings, lambda _: None).write({"train": file}, out)


def text(task):
    tokenizer_of("bytes").save_pretrained("tokenizer")
    tokenizer = Tokenizer("tokenizer")
    settings = task, 48, 400, "", [], True, [], False, False, [], "", []
    return lambda file, out: Corpus(
        tokenizer, lambda _: None, out, {"train": [file]}, *settings
    ).write()


def parquet_images(file, out):
    settings = images.Settings("classification", "", [], {"train": [file]}, False, [])
    images.Extractor(settings, {"train": [file]}, lambda _: None).write(out)


def write_sample(file):
    """Returns its reader."""
    kind, extension = file.split(".")
    if kind == "pictures":
        publish(file, write_classes("photos", 1, size=(2, 2)))
        return parquet_images
    if kind == "chats":
        write_records(file, chats(3))
        return text("causal_lm")
    frame = houses(8) if kind == "houses" else pd.DataFrame(labelled(6))
    if extension == "jsonl":
        frame.to_json(file, orient="records", lines=True, date_format="iso")
    else:
        getattr(frame, f"to_{extension}")(file, index=False)
    return table("regression", "price") if kind == "houses" else text("classification")


@pytest.mark.parametrize(
    "file",
    [
        *(f"{kind}.{it}" for kind in ("houses", "reviews") for it in ("csv", "jsonl", "parquet")),
        "chats.jsonl",
        "pictures.parquet",
    ],
)
def test_a_damaged_file_is_read_or_refused(file):
    read = write_sample(file)
    sound, draw, out = Path(file).read_bytes(), random.Random(SEED), Path("out")
    refusals = 0
    for number in range(DAMAGES + 1):
        damage = with_damaged_value if file.endswith("jsonl") and number % 2 else damaged
        Path(file).write_bytes(damage(sound, draw) if number else sound)
        out.mkdir()
        try:
            read(file, out)
        except BadInput as error:
            assert number > 0, error
            refusals += 1
        shutil.rmtree(out)
    assert refusals > 0


LONG = ["a" * 20_000] * 100


@pytest.mark.parametrize(
    ("cells", "options"),
    [
        (["a" * 2_000_000], {"use_dictionary": False}),
        (LONG, {}),
        (LONG, {"row_group_size": 25}),
        (LONG, {"use_dictionary": False, "column_encoding": "DELTA_BYTE_ARRAY"}),
        ([[{"role": "user", "content": it} for it in LONG]], {}),
        ([[0] * 200_000], {}),
    ],
    ids=["page", "dictionary", "row groups", "prefixes", "messages", "list"],
)
def test_a_parquet_bomb_is_refused(cells, options, monkeypatch):
    pq.write_table(pa.table({"text": cells}), "a.parquet", compression="zstd", **options)
    monkeypatch.setattr(parquet, "_MAX_UNPACKED", 3 << 20)
    assert parquet.open_parquet("a.parquet").metadata.num_rows == len(cells)
    monkeypatch.setattr(parquet, "_MAX_UNPACKED", 1 << 20)
    for read in (
        table("regression", "price"),
        parquet_images,
        lambda file, _: list(records.File(file, lambda _: None).records([])),
    ):
        with pytest.raises(BadInput, match="over the limit for a Parquet file"):
            read("a.parquet", Path())


@pytest.mark.parametrize("name", ["a.csv.gz", "a.jsonl.gz", "a.json.gz"])
def test_a_gzip_bomb_is_refused(name, monkeypatch):
    frame = pd.DataFrame({"text": LONG, "price": 1})
    if "csv" in name:
        text = frame.to_csv(index=False)
    else:
        text = frame.to_json(orient="records", lines="jsonl" in name)

    def read(file, _):
        return list(records.File(file, lambda _: None).records(["price"]))

    Path(name).write_bytes(gzip.compress(text.encode()))
    monkeypatch.setattr(records, "_MAX_UNPACKED", len(text))
    assert len(read(name, Path())) == len(LONG)
    monkeypatch.setattr(records, "_MAX_UNPACKED", len(text) - 1)
    for reader in (read, table("regression", "price")):
        with pytest.raises(BadInput, match="over the limit for a gzipped file"):
            reader(name, Path())
    monkeypatch.setattr(records, "_MAX_RATIO", 1100)
    assert len(read(name, Path())) == len(LONG)


def test_a_row_of_parquet_has_the_limit_of_a_record():
    pq.write_table(pa.table({"text": ["a", "b" * (17 << 20)]}), "a.parquet")
    with pytest.raises(BadInput, match="row 2: is over the limit of 16 MiB"):
        list(records.File("a.parquet", lambda _: None).records([]))
