"""Tiny language models that transformers saves, and text for them."""

import functools
import json
import random
from pathlib import Path

import tokenizers
import torch
import transformers
import yaml
from tokenizers import decoders, models, normalizers, pre_tokenizers, processors, trainers

from bench.language_peer import padded

WORDS = "the a cat dog sat ran on under mat rug café naïve 日本 42 , . ! good bad film".split()  # noqa: SIM905
TEMPLATE = (
    "{% for m in messages %}{{ '<s>' + m['role'] + '\\n' + m['content'] + eos_token + '\\n' }}"
    "{% endfor %}{% if add_generation_prompt %}{{ '<s>assistant\\n' }}{% endif %}"
)
SPECIAL = ["<s>", "<pad>", "</s>", "<unk>"]
VOCABULARY = 400

_SIZES = {"hidden_size": 24, "num_hidden_layers": 2, "num_attention_heads": 4}
_LLAMA = _SIZES | {"intermediate_size": 40, "num_key_value_heads": 2}
_BERT = _SIZES | {"intermediate_size": 40, "hidden_dropout_prob": 0.0}
_BERT |= {"attention_probs_dropout_prob": 0.0}
_ROPE = {"rope_type": "llama3", "rope_theta": 500.0, "factor": 8.0, "low_freq_factor": 1.0}
_ROPE |= {"high_freq_factor": 4.0, "original_max_position_embeddings": 64}
# Between them they have every setting that is implemented.
FAMILIES = {
    "gpt2": _SIZES | {"embd_pdrop": 0.0, "resid_pdrop": 0.0, "attn_pdrop": 0.0, "n_inner": 40},
    "llama": _LLAMA | {"attention_bias": True, "mlp_bias": True, "rope_parameters": _ROPE},
    "mistral": _LLAMA | {"sliding_window": 5, "head_dim": 10},
    "qwen2": _LLAMA | {"use_sliding_window": True, "sliding_window": 7, "max_window_layers": 1},
    "qwen3": _LLAMA | {"head_dim": 8, "tie_word_embeddings": True},
    "smollm3": _LLAMA
    | {"no_rope_layer_interval": 2}
    | {"rope_parameters": {"rope_type": "linear", "factor": 2.0, "rope_theta": 100.0}},
    "bert": _BERT,
    "roberta": _BERT | {"type_vocab_size": 1},
    "distilbert": _SIZES
    | {"hidden_dim": 40, "dropout": 0.0, "attention_dropout": 0.0, "seq_classif_dropout": 0.0},
}
ENCODERS = ["bert", "roberta", "distilbert"]
DECODERS = [name for name in FAMILIES if name not in ENCODERS]


def sentences(count, seed=0, longest=14):
    draw = random.Random(seed)
    return [" ".join(draw.choices(WORDS, k=draw.randint(1, longest))) for _ in range(count)]


def chats(count):
    """Of one or two exchanges."""
    said = iter(sentences(4 * count, longest=6))
    roles = [("user", "assistant") * (1 + index % 2) for index in range(count)]
    return [{"messages": [{"role": it, "content": next(said)} for it in each]} for each in roles]


def instructed(count):
    """Chats with one of two system prompts."""
    systems = [{"role": "system", "content": "the cat sat on a mat , " + it} for it in WORDS[:2]]
    return [{"messages": [systems[i % 2], *it["messages"]]} for i, it in enumerate(chats(count))]


def labelled(count):
    return [{"text": it, "label": index % 3} for index, it in enumerate(sentences(count))]


def write_records(path, records):
    Path(path).write_text("".join(json.dumps(it, ensure_ascii=False) + "\n" for it in records))
    return str(path)


@functools.cache
def tokenizer_of(kind):
    """`bytes` is like GPT-2's, `pieces` like Llama 2's, and `words` like BERT's."""
    inner = tokenizers.Tokenizer(models.BPE(unk_token="<unk>"))
    alphabet = []
    if kind == "bytes":
        inner.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
        inner.decoder = decoders.ByteLevel()
        alphabet = pre_tokenizers.ByteLevel.alphabet()
    elif kind == "pieces":
        inner.pre_tokenizer = pre_tokenizers.Metaspace(prepend_scheme="first")
        inner.decoder = decoders.Metaspace(prepend_scheme="first")
    else:
        inner.normalizer = normalizers.BertNormalizer()
        inner.pre_tokenizer = pre_tokenizers.BertPreTokenizer()
    options = {"special_tokens": SPECIAL, "initial_alphabet": alphabet, "show_progress": False}
    text = [*sentences(200), "user\nassistant\n"]
    inner.train_from_iterator(text, trainers.BpeTrainer(vocab_size=VOCABULARY, **options))
    if kind != "bytes":
        single = "<s> $A" if kind == "pieces" else "<s> $A </s>"
        ids = [("<s>", 0), ("</s>", 2)]
        inner.post_processor = processors.TemplateProcessing(single=single, special_tokens=ids)
    names = {"bos_token": "<s>", "pad_token": "<pad>", "eos_token": "</s>"}
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=inner, chat_template=TEMPLATE, **names
    )


def save_model(family, folder="base", dtype=torch.float32, shard="1GB", **changes):
    """Returns the model as it was saved, in float64, and its tokenizer."""
    settings = {"vocab_size": VOCABULARY, "max_position_embeddings": 96, "bos_token_id": 0}
    # A token that the text has, so that its gradient is seen to be dropped.
    padding = 1 if family in ENCODERS else 2
    settings |= {"eos_token_id": 2, "pad_token_id": padding} | FAMILIES[family] | changes
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(family, **settings)
    if family in ENCODERS:
        config.num_labels = 3
    model = auto_class(family).from_config(config)
    with torch.no_grad():
        for weight in model.parameters():
            weight.add_(0.2 * torch.randn_like(weight))
    model.to(dtype).save_pretrained(folder, max_shard_size=shard)
    tokenizer = tokenizer_of(
        "words" if family in ENCODERS else "pieces" if family == "mistral" else "bytes"
    )
    tokenizer.save_pretrained(folder)
    return load_model(family, folder), tokenizer


def auto_class(family):
    if family in ENCODERS:
        return transformers.AutoModelForSequenceClassification
    return transformers.AutoModelForCausalLM


def load_model(family, folder):
    options = {"dtype": torch.float64, "output_loading_info": True}
    model, report = auto_class(family).from_pretrained(folder, **options)
    assert not any(report.values()), report
    return model


def write_text_job(family, records, path="job.yaml", model=None, data=None, **changes):
    """One step of SGD on all the records, in uneven shards."""
    job = {
        "task": "classification" if family in ENCODERS else "causal_lm",
        "model": {"pretrained": "base"} | (model or {}),
        "data": {"holdout": 0, "max_length": 48} | (data or {}),
        "optimizer": {"kind": "sgd", "lr": 0.5},
        "batch_size": 11,
        "shard_size": 4,
        "device": "cpu",
    }
    if records:
        job["data"]["path"] = write_records("records.jsonl", records)
    Path(path).write_text(yaml.safe_dump(job | changes))
    return path


def encode(tokenizer, record, longest=48):
    """A record's tokens and labels, as transformers gives them."""
    if "label" in record:
        return tokenizer(record["text"], truncation=True, max_length=longest).input_ids, record[
            "label"
        ]
    if "messages" in record:

        def tokens(messages, prompts=False):
            options = {"add_generation_prompt": prompts, "return_dict": False}
            return tokenizer.apply_chat_template(messages, **options)

        messages = record["messages"]
        ids = tokens(messages)
        labels = [-100] * len(ids)
        for turn in (i for i, it in enumerate(messages) if it["role"] == "assistant"):
            own = slice(len(tokens(messages[:turn], True)), len(tokens(messages[: turn + 1])))
            labels[own] = ids[own]
    else:
        ids = tokenizer(record.get("text") or record["prompt"] + record["completion"]).input_ids
        hidden = len(tokenizer(record["prompt"]).input_ids) if "prompt" in record else 0
        labels = [-100] * hidden + ids[hidden:]
    return ids[:longest], labels[:longest]


def batch_of(tokenizer, records):
    return padded([encode(tokenizer, record) for record in records], pad_token=1)
