"""Tiny models of thirteen kinds, each with its data and its loss. None has dropout."""

from dataclasses import dataclass

import torch
from torch import nn
from torch.nn import functional

SAMPLES = 11
TEXT = {"vocab_size": 50, "hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 4}
TEXT |= {"intermediate_size": 48}
VISION = {"image_size": 16, "patch_size": 4, **TEXT}


@dataclass
class Case:
    module: nn.Module
    samples: list[dict]
    loss: object = None
    tolerance: float = 1e-3


def tokens(i):
    """Of another length for each sample."""
    return torch.randint(3, 49, (3 + i * 5 % 9,))


def texts(labels):
    drawn = map(tokens, range(SAMPLES))
    return [{"input_ids": it, "attention_mask": torch.ones_like(it), **labels(it)} for it in drawn]


def causal_texts():
    # The prompt is not learnt.
    return texts(lambda ids: {"labels": ids.where(torch.arange(len(ids)) > 1, -100)})


def gpt2():
    from transformers import GPT2Config, GPT2LMHeadModel

    off = {"resid_pdrop": 0, "embd_pdrop": 0, "attn_pdrop": 0}
    config = GPT2Config(vocab_size=50, n_embd=32, n_layer=2, n_head=4, n_positions=16, **off)
    return Case(GPT2LMHeadModel(config), causal_texts())


def llama():
    from transformers import LlamaConfig, LlamaForCausalLM

    return Case(LlamaForCausalLM(LlamaConfig(num_key_value_heads=2, **TEXT)), causal_texts())


def llama_lora():
    from peft import LoraConfig, get_peft_model

    config = LoraConfig(task_type="CAUSAL_LM", r=4, init_lora_weights=False)
    return Case(get_peft_model(llama().module, config), causal_texts())


def bert():
    from transformers import BertConfig, BertForMaskedLM

    config = BertConfig(hidden_dropout_prob=0, attention_probs_dropout_prob=0, **TEXT)
    samples = texts(lambda ids: {"labels": ids.where(torch.arange(len(ids)) % 3 == 1, -100)})
    return Case(BertForMaskedLM(config), samples)


def t5():
    from transformers import T5Config, T5ForConditionalGeneration

    sizes = {
        "vocab_size": 50,
        "d_model": 32,
        "d_kv": 8,
        "d_ff": 48,
        "num_layers": 2,
        "num_heads": 4,
    }
    config = T5Config(
        dropout_rate=0, decoder_start_token_id=0, feed_forward_proj="gated-gelu", **sizes
    )
    samples = texts(lambda ids: {"labels": tokens(len(ids))})
    return Case(T5ForConditionalGeneration(config), samples)


def vit():
    from transformers import ViTConfig, ViTForImageClassification

    samples = [{"pixel_values": torch.randn(3, 16, 16), "labels": i % 3} for i in range(SAMPLES)]
    return Case(ViTForImageClassification(ViTConfig(num_labels=3, **VISION)), samples)


def whisper():
    from transformers import WhisperConfig, WhisperForConditionalGeneration

    sizes = {"layers": 1, "attention_heads": 4, "ffn_dim": 48}
    config = WhisperConfig(
        vocab_size=50,
        num_mel_bins=8,
        d_model=32,
        max_source_positions=10,
        max_target_positions=16,
        pad_token_id=0,
        bos_token_id=1,
        eos_token_id=2,
        decoder_start_token_id=1,
        **{f"{side}_{key}": it for side in ("encoder", "decoder") for key, it in sizes.items()},
    )
    samples = [{"input_features": torch.randn(8, 20), "labels": tokens(i)} for i in range(SAMPLES)]
    return Case(WhisperForConditionalGeneration(config), samples)


def clip():
    from transformers import CLIPConfig, CLIPModel

    text = TEXT | {"bos_token_id": 1, "eos_token_id": 49, "pad_token_id": 0}
    model = CLIPModel(CLIPConfig(text_config=text, vision_config=VISION, projection_dim=16))
    samples = texts(lambda ids: {"pixel_values": torch.randn(3, 16, 16)})
    for sample in samples:
        sample["input_ids"][-1] = 49

    def loss(output, batch):
        targets = torch.arange(len(output.logits_per_text))
        both = output.logits_per_text, output.logits_per_image
        return sum(functional.cross_entropy(it, targets) for it in both) / 2

    return Case(model, samples, loss)


class UNet(nn.Module):
    def __init__(self, width=8):
        super().__init__()

        def block(given, made):
            return nn.Sequential(
                nn.Conv2d(given, made, 3, padding=1),
                nn.GroupNorm(2, made),
                nn.ReLU(),
                nn.Conv2d(made, made, 3, padding=1),
                nn.ReLU(),
            )

        self.down = nn.ModuleList([block(3, width), block(width, 2 * width)])
        self.middle = block(2 * width, 4 * width)
        self.up = nn.ConvTranspose2d(4 * width, 2 * width, 2, stride=2)
        self.join = nn.ModuleList([block(4 * width, width), block(2 * width, width)])
        self.head = nn.Conv2d(width, 1, 1)

    def forward(self, image):
        fine = self.down[0](image)
        coarse = self.down[1](functional.max_pool2d(fine, 2))
        x = self.up(self.middle(functional.max_pool2d(coarse, 2)))
        x = self.join[0](torch.cat([x, coarse], 1))
        x = functional.interpolate(x, scale_factor=2, mode="bilinear")
        return self.head(self.join[1](torch.cat([x, fine], 1)))


def dice_and_bce(logits, batch):
    found, mask = logits.sigmoid(), batch["mask"]
    dice = 1 - (2 * (found * mask).sum() + 1) / (found.sum() + mask.sum() + 1)
    return dice + functional.binary_cross_entropy_with_logits(logits, mask)


def unet():
    masks = [(torch.rand(1, 12, 12) < i / SAMPLES).float() for i in range(SAMPLES)]
    samples = [{"image": torch.randn(3, 12, 12), "mask": it} for it in masks]
    return Case(UNet(), samples, dice_and_bce, 8e-3)


class Tagger(nn.Module):
    def __init__(self):
        super().__init__()
        self.words = nn.Embedding(50, 12, padding_idx=0)
        self.lstm = nn.LSTM(12, 10, 2, batch_first=True, bidirectional=True)
        self.tags = nn.Linear(20, 5)

    def forward(self, input_ids, labels):
        scores = self.tags(self.lstm(self.words(input_ids))[0])
        return functional.cross_entropy(scores.flatten(0, 1), labels.flatten())


def tagger():
    drawn = map(tokens, range(SAMPLES))
    return Case(Tagger(), [{"input_ids": it, "labels": it % 5} for it in drawn])


class Dlrm(nn.Module):
    def __init__(self):
        super().__init__()
        self.bottom = nn.Sequential(nn.Linear(5, 16), nn.ReLU(), nn.Linear(16, 8))
        self.bags = nn.ModuleList(nn.EmbeddingBag(30, 8, mode=it) for it in ("sum", "mean", "max"))
        self.top = nn.Sequential(nn.Linear(14, 16), nn.ReLU(), nn.Linear(16, 1), nn.Sigmoid())

    def forward(self, dense, sparse):
        x = self.bottom(dense)
        rows = torch.stack([x, *(bag(sparse[:, i]) for i, bag in enumerate(self.bags))], 1)
        i, j = torch.triu_indices(4, 4, 1)
        return self.top(torch.cat([x, torch.bmm(rows, rows.mT)[:, i, j]], 1))[:, 0]


def dlrm():
    samples = [
        {
            "dense": torch.randn(5),
            "sparse": torch.randint(30, (3, 4)),
            "click": torch.tensor(i % 2.0),
        }
        for i in range(SAMPLES)
    ]
    return Case(
        Dlrm(), samples, lambda y, it: functional.binary_cross_entropy(y, it["click"]), 8e-3
    )


class Vae(nn.Module):
    def __init__(self):
        super().__init__()
        self.encode = nn.Sequential(nn.Linear(20, 16), nn.SiLU(), nn.Linear(16, 8))
        self.decode = nn.Sequential(nn.Linear(4, 16), nn.SiLU(), nn.Linear(16, 20))

    def forward(self, x, noise=None):
        mean, log_variance = self.encode(x).chunk(2, 1)
        noise = torch.randn_like(mean) if noise is None else noise
        again = self.decode(mean + noise * (log_variance / 2).exp())
        divergence = -0.5 * torch.sum(1 + log_variance - mean**2 - log_variance.exp())
        return functional.binary_cross_entropy_with_logits(again, x, reduction="sum") + divergence


def vae():
    return Case(Vae(), [{"x": torch.rand(20), "noise": torch.randn(4)} for _ in range(SAMPLES)])


class Diffusion(nn.Module):
    def __init__(self):
        from diffusers import UNet2DModel

        super().__init__()
        self.unet = UNet2DModel(
            block_out_channels=(8, 16),
            down_block_types=("DownBlock2D", "AttnDownBlock2D"),
            up_block_types=("AttnUpBlock2D", "UpBlock2D"),
            layers_per_block=1,
            norm_num_groups=4,
        )
        self.register_buffer("signal", (1 - torch.linspace(1e-4, 0.02, 100)).cumprod(0))

    def forward(self, x, noise=None, time=None):
        noise = torch.randn_like(x) if noise is None else noise
        time = torch.randint(100, (len(x),)) if time is None else time
        signal = self.signal[time].view(-1, 1, 1, 1)
        noisy = signal.sqrt() * x + (1 - signal).sqrt() * noise
        return functional.mse_loss(self.unet(noisy, time).sample, noise)


def diffusion():
    samples = [
        {"x": torch.randn(3, 8, 8), "noise": torch.randn(3, 8, 8), "time": 9 * i}
        for i in range(SAMPLES)
    ]
    return Case(Diffusion(), samples)


MODELS = [gpt2, llama, llama_lora, bert, t5, vit, whisper, clip, unet, tagger, dlrm, vae, diffusion]
