"""Which of timm's families and transformers' architectures pass the gradient check of fit."""

import argparse
import os
import re
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import timm
import torch
import transformers
from torch import nn

from lockstep._prepare import Request, prepare

_PROGRAM = Path(__file__).resolve().parent.parent / "bazel-bin/cli"
_SAMPLES = 8
_LARGE = re.compile(
    r"large|huge|giant|gigantic|enormous|xl|so400m|so150m|_[lhg](_|\d|$)|152|200|269"
)

Case = tuple[nn.Module, Any]


def _smallest(family: str) -> str:
    def weights(name: str) -> int:
        try:
            with torch.device("meta"):
                module = timm.create_model(name)
        except RuntimeError:
            module = timm.create_model(name)
        return sum(it.numel() for it in module.parameters())

    # timm's toys for its own tests are not members.
    names: list[str] = [it for it in timm.list_models(module=family) if not it.startswith("test_")]
    return min([it for it in names if not _LARGE.search(it)] or names, key=weights)


def _timm_case(name: str) -> Case:
    module: Any = timm.create_model(name, num_classes=5)
    config = module.default_cfg
    shape = config["input_size"]
    if not config.get("fixed_input_size"):
        small = config.get("min_input_size") or (shape[0], 96, 96)
        try:
            with torch.no_grad():
                module.eval()(torch.rand(1, *small))
            shape = small
        except (RuntimeError, AssertionError):
            pass
    return module, (torch.rand(_SAMPLES, *shape), torch.arange(_SAMPLES) % 5)


_SIZES = {
    "vocab_size": 99,
    "hidden_size": 32,
    "embedding_size": 16,
    "intermediate_size": 48,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 8,
    "pad_token_id": 0,
    "bos_token_id": 1,
    "eos_token_id": 2,
    "decoder_start_token_id": 1,
    "image_size": 32,
    "patch_size": 8,
    "hidden_dim": 48,
    "ffn_dim": 48,
    "word_embed_proj_dim": 32,
    "d_ff": 48,
    "d_kv": 8,
    "num_decoder_layers": 2,
    "decoder_layers": 2,
    "decoder_attention_heads": 4,
    "encoder_ffn_dim": 48,
    "decoder_ffn_dim": 48,
    "rotary_dim": 4,
    "num_mel_bins": 16,
    "max_source_positions": 10,
}
_STAGES = {"patch_size": 4, "depths": [1, 1, 1, 1], "hidden_sizes": [16, 16, 32, 32]}
# Skipping layers and masking spans draw from NumPy or branch on a draw, so users turn those off.
_WAVES = {
    "conv_dim": [16] * 7,
    "num_conv_pos_embedding_groups": 2,
    "layerdrop": 0,
    "mask_time_prob": 0,
}
_OWN: dict[str, dict[str, Any]] = {
    "gpt_neo": {"attention_types": [[["global", "local"], 1]], "window_size": 4},
    "t5": {"decoder_start_token_id": 0},
    "convnext": _STAGES,
    "convnextv2": _STAGES,
    "resnet": _STAGES,
    "regnet": _STAGES | {"groups_width": 8},
    "segformer": _STAGES | {"num_attention_heads": [1, 1, 2, 2]},
    "swin": {
        "embed_dim": 8,
        "depths": [2, 2],
        "num_heads": [2, 2],
        "num_attention_heads": [2, 2],
        "window_size": 2,
        "patch_size": 4,
        "hidden_size": 16,
    },
    "audio-spectrogram-transformer": {"max_length": 24},
    **dict.fromkeys(["wav2vec2", "hubert", "wavlm", "data2vec-audio"], _WAVES),
}
_ARCHITECTURES = {
    "CausalLM": "gpt2 llama mistral qwen2 qwen3 gemma gemma2 gemma3_text phi phi3 gpt_neo gpt_neox "
    "gptj opt bloom falcon olmo2 starcoder2 stablelm granite cohere mixtral",
    "MaskedLM": "bert roberta distilbert albert electra xlm-roberta deberta-v2 mpnet modernbert",
    "Seq2SeqLM": "t5 mt5 bart mbart marian pegasus",
    "ImageClassification": "vit beit dinov2 swin convnext convnextv2 resnet regnet segformer",
    "SpeechSeq2Seq": "whisper",
    "AudioClassification": "wav2vec2 hubert wavlm data2vec-audio audio-spectrogram-transformer",
}


def _transformers_case(head: str, kind: str) -> Case:
    usual = transformers.AutoConfig.for_model(kind)
    settable = {*usual.to_dict(), *usual.attribute_map}
    sizes = {key: it for key, it in _SIZES.items() if key in settable}
    config = transformers.AutoConfig.for_model(kind, **sizes | _OWN.get(kind, {}))
    module = getattr(transformers, f"AutoModelFor{head}").from_config(config)

    def sample(i: int) -> dict[str, Any]:
        tokens = torch.randint(3, 99, (5 + i,))
        if head == "ImageClassification":
            return {"pixel_values": torch.randn(3, 32, 32), "labels": i % 2}
        if head == "AudioClassification":
            return {
                "input_values": torch.randn((24, 16) if "spectrogram" in kind else 2000),
                "labels": i % 2,
            }
        if head == "SpeechSeq2Seq":
            return {"input_features": torch.randn(16, 20), "labels": tokens}
        return {"input_ids": tokens, "attention_mask": torch.ones_like(tokens), "labels": tokens}

    return module, [sample(i) for i in range(_SAMPLES)]


def _check(make: Callable[[], Case]) -> str:
    """The cause of a refusal, or nothing."""
    torch.manual_seed(0)
    try:
        module, data = make()
        with torch.no_grad():
            # A gain that starts at zero would hide all that lies behind it.
            for weight in module.parameters():
                if weight.abs().max() < 1e-3:
                    weight.normal_(0, 0.1)
        with tempfile.TemporaryDirectory() as work:
            Path(work, "inputs").mkdir()
            request = Request(
                module.train(), data, data, None, {}, None, None, None, "epoch", False, {}
            )
            prepare(request, Path(work), Path(work, "inputs"))
    except Exception as error:
        return re.sub(
            r"\S*site-packages/", "", " ".join(f"{type(error).__name__}: {error}".split())
        )[:400]
    return ""


def main() -> None:
    parser = argparse.ArgumentParser(prog="./dev bench coverage", description=__doc__)
    parser.add_argument("names", nargs="*", help="timm, transformers, or such names as timm/xcit")
    wanted = set(parser.parse_args().names)
    os.environ["PATH"] = f"{_PROGRAM}{os.pathsep}{os.environ['PATH']}"
    transformers.logging.set_verbosity_error()
    libraries: dict[str, dict[str, Callable[[], Case]]] = {
        "transformers": {
            kind: partial(_transformers_case, head, kind)
            for head, kinds in _ARCHITECTURES.items()
            for kind in kinds.split()
        },
        "timm": {
            it: partial(lambda it: _timm_case(_smallest(it)), it) for it in timm.list_modules()
        },
    }
    for library, cases in libraries.items():
        chosen = [it for it in cases if not wanted or wanted & {library, f"{library}/{it}"}]
        passed = 0
        for name in chosen:
            start = time.monotonic()
            cause = _check(cases[name])
            passed += not cause
            print(
                f"{library}/{name}: {cause or 'passes'} ({time.monotonic() - start:.0f} s)",
                flush=True,
            )
        if chosen:
            print(f"{library}: {passed} of {len(chosen)} pass")


if __name__ == "__main__":
    main()
