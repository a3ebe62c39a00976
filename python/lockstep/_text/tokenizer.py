"""A model's tokenizer and chat template, from the files that transformers saves."""

import base64
import datetime
import functools
import json
import os
import re
from pathlib import Path
from typing import Any, NoReturn

import jinja2.sandbox
import tokenizers

from .errors import BadInput

if not tokenizers.__version__.startswith("0."):
    raise ImportError(f"tokenizers {tokenizers.__version__} has another interface")

Message = dict[str, Any]

_END = "<|endoftext|>"
# Templates that print the date must give the same tokens every day.
_TODAY = datetime.date(2024, 7, 26)
# Shows where a template puts a message. No filter escapes or trims it.
_MARK = "7305198426630917"


def _refuse(cause: str) -> NoReturn:
    raise jinja2.TemplateError(cause)


def _to_json(value: Any, **options: Any) -> str:
    return json.dumps(value, **{"ensure_ascii": False, **options})


def _of_bytes() -> tokenizers.Tokenizer:
    tokenizer = tokenizers.Tokenizer(tokenizers.models.BPE(_byte_alphabet(), []))
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = tokenizers.decoders.ByteLevel()
    return tokenizer


def _byte_alphabet() -> dict[str, int]:
    """A byte-level vocabulary spells a printable byte as itself, and the others from U+0100 on."""
    letters = sorted(tokenizers.pre_tokenizers.ByteLevel.alphabet())
    own = {letter: ord(letter) for letter in letters if ord(letter) < 256}
    others = (byte for byte in range(256) if chr(byte) not in own)
    return own | dict(zip(letters[len(own) :], others, strict=True))


class Tokenizer:
    def __init__(self, folder: str) -> None:
        """Without a folder, each byte is a token."""
        self._folder = Path(folder) if folder else None
        self._config = self._read("special_tokens_map.json") | self._read("tokenizer_config.json")
        self.inner = self._load()
        self.inner.no_truncation()
        self.inner.no_padding()
        self.size: int = max(self.inner.get_vocab().values(), default=0) + 1
        named = {key: it for key, it in self._config.items() if key.endswith("_token") and it}
        self._special = {
            k: it["content"] if isinstance(it, dict) else it for k, it in named.items()
        }

    def _text(self, name: str) -> str:
        exists = self._folder is not None and (self._folder / name).exists()
        return (self._folder / name).read_text("utf-8-sig") if self._folder and exists else ""

    def _read(self, name: str) -> dict[str, Any]:
        try:
            return dict(json.loads(self._text(name) or "{}"))
        except (ValueError, TypeError, RecursionError) as error:
            raise BadInput(f"{self._folder}/{name}: is not a JSON object: {error}") from None

    def _load(self) -> tokenizers.Tokenizer:
        if self._folder is None:
            return _of_bytes()
        file = self._folder / "tokenizer.json"
        try:
            if file.exists():
                return tokenizers.Tokenizer.from_file(str(file))
            file = self._folder / "vocab.txt"
            pieces = tokenizers.BertWordPieceTokenizer(
                str(file),
                lowercase=self._config.get("do_lower_case", True),
                strip_accents=self._config.get("strip_accents"),
                handle_chinese_chars=self._config.get("tokenize_chinese_chars", True),
            )
            return tokenizers.Tokenizer.from_str(pieces.to_str())
        # The library raises nothing more particular.
        except Exception as error:
            raise BadInput(f"{file}: cannot be read: {error}") from None

    def export(self, folder: Path, chat: bool) -> None:
        """Makes its files in `folder` give transformers the same tokens, and the same stops."""

        def update(name: str, **changes: Any) -> None:
            (folder / name).write_text(json.dumps(self._read(name) | changes, indent=2) + "\n")

        if self._folder is None:
            self.inner.save(str(folder / "tokenizer.json"))
            update("tokenizer_config.json", tokenizer_class="PreTrainedTokenizerFast")
        elif str(self._config.get("tokenizer_class")).startswith("LlamaTokenizer"):
            # That class would replace most of tokenizer.json with SentencePiece's ways.
            side = self._config.get("padding_side", "left")
            update(
                "tokenizer_config.json",
                tokenizer_class="PreTrainedTokenizerFast",
                padding_side=side,
            )
        if (stops := self.stop_tokens(chat)) != self.stop_tokens(chat=False):
            update("generation_config.json", eos_token_id=stops)

    @property
    def _template_text(self) -> str:
        given = self._text("chat_template.jinja") or self._config.get("chat_template") or ""
        if isinstance(given, list):
            given = {it["name"]: it["template"] for it in given}.get("default", "")
        return str(given)

    @property
    def has_template(self) -> bool:
        return bool(self._template_text)

    @functools.cached_property
    def _template(self) -> jinja2.Template:
        if not self.has_template:
            raise BadInput("needs a chat template, and the tokenizer has none")
        environment = jinja2.sandbox.ImmutableSandboxedEnvironment(
            trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"]
        )
        environment.filters["tojson"] = _to_json
        environment.globals |= {"raise_exception": _refuse, "strftime_now": _TODAY.strftime}
        # transformers' own tags for the assistant's text render nothing.
        text = re.sub(r"(\{%[-+]?\s*)generation\b", r"\1if true", self._template_text)
        return environment.from_string(re.sub(r"(\{%[-+]?\s*)endgeneration\b", r"\1endif", text))

    def render(self, messages: list[Message], prompts: bool, tools: Any = None) -> str:
        try:
            return self._template.render(
                messages=messages, add_generation_prompt=prompts, tools=tools, **self._special
            )
        except (jinja2.TemplateError, TypeError, ValueError, LookupError) as error:
            raise BadInput(f"the chat template refuses it: {error}") from None

    def chat(self, messages: list[Message], first: int, tools: Any) -> tuple[str, list[range]]:
        """The conversation's text, and where in it the assistant's turns from `first` on are."""
        whole = self.render(messages, False, tools)
        spans = []
        for turn in range(max(first, 1), len(messages)):
            if messages[turn]["role"] != "assistant":
                continue
            before = self.render(messages[:turn], True, tools)
            through = self.render(messages[: turn + 1], False, tools)
            begin, end = len(before), len(through)
            if not whole.startswith(before):
                begin = self._answer_start(messages, turn, tools, before, whole)
            if not whole.startswith(through):
                # Some templates render only the last turn's reasoning.
                said = str(messages[turn].get("content") or "").split("</think>")[-1].strip()
                ending = through[through.rfind(said) :]
                # A later turn may have the same words.
                after = self._after(messages, turn + 1, False, tools) or ""
                found = whole.find(ending, begin, len(whole) - len(after))
                if not said or said not in through or found < 0:
                    raise BadInput(f"the chat template hides where message {turn + 1} ends")
                end = found + len(ending)
            spans.append(range(begin, end))
        return whole, spans

    def _after(self, messages: list[Message], index: int, prompts: bool, tools: Any) -> str | None:
        """The text that follows a message's content, if the template renders that."""
        if index >= len(messages):
            return None
        marked = list(messages)
        marked[index] = messages[index] | {
            "content": f"{messages[index].get('content', '')}{_MARK}"
        }
        _, found, rest = self.render(marked, prompts, tools).rpartition(_MARK)
        return rest if found else None

    def _answer_start(
        self, messages: list[Message], turn: int, tools: Any, before: str, whole: str
    ) -> int:
        """For a turn whose prompt, `before`, is not how the `whole` conversation starts."""
        shared = len(os.path.commonprefix([before, whole]))
        asked = os.path.commonprefix([before, self.render(messages[:turn], False, tools)])
        # Only the generation prompt differs, as when it opens a think block.
        if shared >= len(asked):
            return shared
        # Earlier text has moved: Mistral's templates put the system message in the last turn.
        bridge = self._after(messages[:turn], turn - 1, True, tools)
        rest = self._after(messages, turn - 1, False, tools)
        if bridge is None or rest is None or not whole.endswith(rest):
            raise BadInput(f"the chat template hides where message {turn + 1} starts")
        return len(whole) - len(rest) + len(os.path.commonprefix([bridge, rest]))

    def drops_system(self, messages: list[Message], tools: Any) -> bool:
        """Whether the conversation's text lacks one of its system messages."""
        return any(
            self._after(messages, index, False, tools) is None
            for index, it in enumerate(messages)
            if it["role"] == "system" and it.get("content")
        )

    def prompt(self, text: str, chat: bool) -> list[int]:
        if chat:
            text = self.render([{"role": "user", "content": text}], True)
        return list(self.inner.encode(text, add_special_tokens=not chat).ids)

    def continuation(self, before: list[int], tokens: list[int]) -> str:
        """What `tokens` add to the text. A token's spelling can depend on those before it."""
        start = self.inner.decode(before)
        whole = self.inner.decode(before + tokens)
        return str(whole[len(os.path.commonprefix([start, whole])) :])

    def stop_tokens(self, chat: bool) -> list[int]:
        """A base model's files lack the token with which a chat template ends an answer."""
        return list(dict.fromkeys(self._end_of_text() + (self._end_of_turn() if chat else [])))

    def _end_of_turn(self) -> list[int]:
        turns = [{"role": "user", "content": "Hello."}, {"role": "assistant", "content": "Hi."}]
        try:
            ending = self.render(turns, False).partition("Hi.")[2].strip()
        # A template may insist on other messages.
        except BadInput:
            return []
        added = self.inner.get_added_tokens_decoder()
        first = self.inner.encode(ending, add_special_tokens=False).ids[:1]
        return [it for it in first if it in added and added[it].special]

    def _end_of_text(self) -> list[int]:
        for name in ("generation_config.json", "config.json"):
            if (given := self._read(name).get("eos_token_id")) is not None:
                return given if isinstance(given, list) else [given]
        own = self.inner.token_to_id(self._special.get("eos_token", _END))
        return [] if own is None else [own]

    def pieces(self) -> list[str]:
        """Each token's bytes, in base64."""
        alphabet = _byte_alphabet()
        is_byte_level = isinstance(self.inner.decoder, tokenizers.decoders.ByteLevel)

        def spelt(token: str) -> bytes:
            if is_byte_level and all(letter in alphabet for letter in token):
                return bytes(alphabet[letter] for letter in token)
            if byte := re.fullmatch(r"<0x([0-9A-F]{2})>", token):
                return bytes.fromhex(byte[1])
            return token.replace("\u2581", " ").encode()

        tokens = (self.inner.id_to_token(index) or "" for index in range(self.size))
        return [base64.b64encode(spelt(token)).decode() for token in tokens]
