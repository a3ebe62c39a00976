"""The PyTorch modules of the benchmark of captured models, each with one batch."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
import transformers
from torch import Tensor, nn
from torch.nn import functional


@dataclass
class Case:
    module: nn.Module
    batch: dict[str, Tensor]
    """The module's own arguments. Its output is the loss, or has it."""


def _gpt2() -> Case:
    """Of distilgpt2's size."""
    tokens = torch.randint(50257, (4, 256))
    module = transformers.GPT2LMHeadModel(transformers.GPT2Config(n_layer=6, use_cache=False))
    return Case(module, {"input_ids": tokens, "labels": tokens.clone()})


def _bert() -> Case:
    """Of DistilBERT's size, and without padding, which would favour neither side."""
    config = transformers.BertConfig(num_hidden_layers=6)
    batch = {"input_ids": torch.randint(30522, (32, 64)), "labels": torch.randint(2, (32,))}
    return Case(transformers.BertForSequenceClassification(config), batch)


def _block(given: int, made: int) -> nn.Module:
    def layers(channels: int) -> list[nn.Module]:
        return [
            nn.Conv2d(channels, made, 3, padding=1, bias=False),
            nn.BatchNorm2d(made),
            nn.ReLU(),
        ]

    return nn.Sequential(*layers(given), *layers(made))


class UNet(nn.Module):
    """With the Dice loss of the whole batch, and binary cross-entropy."""

    def __init__(self, widths: tuple[int, ...] = (32, 64, 128, 256)) -> None:
        super().__init__()
        self.down = nn.ModuleList(map(_block, (3, *widths), widths))
        self.up = nn.ModuleList(nn.ConvTranspose2d(2 * it, it, 2, 2) for it in widths[-2::-1])
        self.join = nn.ModuleList(_block(2 * it, it) for it in widths[-2::-1])
        self.head = nn.Conv2d(widths[0], 1, 1)

    def forward(self, image: Tensor, mask: Tensor) -> Tensor:
        skips: list[Tensor] = []
        for block in self.down:
            skips.append(block(functional.max_pool2d(skips[-1], 2) if skips else image))
        x = skips.pop()
        for up, join in zip(self.up, self.join, strict=True):
            x = join(torch.cat([up(x), skips.pop()], 1))
        logits = self.head(x)
        found = logits.sigmoid()
        dice = 1 - (2 * (found * mask).sum() + 1) / (found.sum() + mask.sum() + 1)
        loss: Tensor = dice + functional.binary_cross_entropy_with_logits(logits, mask)
        return loss


def _unet() -> Case:
    masks = torch.rand(16, 1, 128, 128).round()
    return Case(UNet(), {"image": torch.rand(16, 3, 128, 128), "mask": masks})


def smollm() -> Case:
    """A Llama of 135 million parameters."""
    sizes: dict[str, Any] = {"hidden_size": 576, "intermediate_size": 1536, "vocab_size": 49152}
    sizes |= {"num_hidden_layers": 30, "num_attention_heads": 9, "num_key_value_heads": 3}
    config = transformers.LlamaConfig(tie_word_embeddings=True, **sizes)
    tokens = torch.randint(49152, (4, 128))
    return Case(transformers.LlamaForCausalLM(config), {"input_ids": tokens, "labels": tokens})


CASES: dict[str, Callable[[], Case]] = {"gpt2": _gpt2, "bert": _bert, "unet": _unet}
