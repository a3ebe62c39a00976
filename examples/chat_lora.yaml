# Fine-tunes SmolLM2 with LoRA to answer like the assistant in your conversations.
# Each line of the data is one conversation:
#   {"messages": [{"role": "user", "content": "..."}, {"role": "assistant", "content": "..."}]}
#
#   lockstep train examples/chat_lora.yaml --set data.path=chats.jsonl --out tuned
#   lockstep generate tuned --prompt "What is lockstep?"
task: causal_lm
model:
  pretrained: HuggingFaceTB/SmolLM2-135M-Instruct
  lora: {r: 8, alpha: 16, targets: [q_proj, v_proj]}
data:
  path: chats.jsonl
  max_length: 256
optimizer: {kind: adamw, lr: 1.0e-3, weight_decay: 0, clip_norm: 1}
schedule: cosine
batch_size: 8
epochs: 2
