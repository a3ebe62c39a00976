"""Follows docs/tutorial.md as a reader would, and compares what it shows with what is printed."""

import re
import subprocess
from pathlib import Path

import pytest

from tests.manual import Reader, page

WITHOUT_DOWNLOADS = ["Your first job", "Regression on a table", "Your own module and loss"]
# A slow machine prints one of these every few seconds, between any two other lines.
PROGRESS = re.compile(r"^(epoch \S+ +[\d,]+/[\d,]+ |starting|waiting for ).*\n", re.M)
NUMBER = re.compile(r"-?\d+\.\d+")


def sections():
    """The language and the text of each block, by the heading above it."""
    parts = (it.partition("\n") for it in page("tutorial").split("\n## ")[1:])
    return {
        heading: re.findall(r"^```(\w+)\n(.*?)^```", text, re.S | re.M)
        for heading, _, text in parts
    }


def lines_of(text):
    """Without the padding of columns, which depends on rows that the tutorial leaves out."""
    return [" ".join(line.split()) + "\n" for line in text.splitlines()]


def shows(shown, printed):
    """`...` stands for any lines, such as those with speeds. The rest must agree to the digit."""
    pattern = "".join(r"(?:.*\n)*?" if it == "...\n" else re.escape(it) for it in lines_of(shown))
    return re.fullmatch(pattern, "".join(lines_of(printed))) is not None


def is_close(shown, printed):
    """For numbers that follow from PyTorch's random ones, which may differ between processors."""
    ours, theirs = (list(map(float, NUMBER.findall(it))) for it in (shown, printed))
    same_words = NUMBER.sub("_", shown) == NUMBER.sub("_", printed)
    return same_words and ours == pytest.approx(theirs, abs=0.15)


@pytest.fixture
def follow(start, monkeypatch, capsys):
    """Call it with headings. Their Python blocks share their names, as in a notebook."""
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")

    def follow(*headings):
        variables, names = Reader(start).variables, {}
        printed = agrees = None
        for language, text in (block for it in headings for block in sections()[it]):
            if language == "yaml":
                Path(text.splitlines()[0].removeprefix("# ")).write_text(text)
            elif language == "python":
                exec(text, names)
                printed, agrees = capsys.readouterr().out, is_close
            elif language == "sh":
                command = ["bash", "-ec", f"exec 2>&1\n{text}"]
                done = subprocess.run(
                    command, env=variables, capture_output=True, text=True, timeout=600
                )
                assert done.returncode == 0, text + done.stdout
                printed, agrees = PROGRESS.sub("", done.stdout), shows
            else:
                assert agrees(text, printed), f"It shows:\n{text}\nbut the output is:\n{printed}"

    return follow


def test_the_sections_without_downloads_print_what_they_show(fit, follow):
    follow(*WITHOUT_DOWNLOADS)


@pytest.mark.plain_build
def test_the_other_sections_print_what_they_show(real_hub, follow):
    follow(*(heading for heading in sections() if heading not in WITHOUT_DOWNLOADS))
