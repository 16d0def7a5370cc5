"""Hugging Face's Trainer on a tiny model. It finds the watched folder through TENSORBOARD_LOGGING_DIR."""

import torch
from transformers import GPT2Config, GPT2LMHeadModel, Trainer, TrainingArguments

config = GPT2Config(vocab_size=32, n_embd=8, n_layer=1, n_head=1, bos_token_id=0, eos_token_id=0)
texts = [{"input_ids": tokens, "labels": tokens} for tokens in torch.randint(32, (64, 8))]
arguments = TrainingArguments(
    max_steps=300,
    logging_steps=10,
    report_to="tensorboard",  # Without this, version 5 writes no events.
)
Trainer(GPT2LMHeadModel(config), arguments, train_dataset=texts).train()
