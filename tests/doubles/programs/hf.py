"""Hugging Face's loops on a tiny random model. The causes are inside transformers, under the marked lines."""

import contextlib
import tempfile

import torch
from transformers import LlamaConfig, LlamaForCausalLM

from common import case, main


def llama() -> LlamaForCausalLM:
    sizes = {"hidden_size": 64, "intermediate_size": 128, "num_hidden_layers": 2, "num_attention_heads": 4}
    return LlamaForCausalLM(LlamaConfig(vocab_size=100, **sizes)).cuda()


@case
def train() -> None:
    from transformers import Trainer, TrainingArguments

    rows = [{"input_ids": x, "labels": x} for x in torch.randint(100, (400, 16))]
    with tempfile.TemporaryDirectory() as folder:
        arguments = TrainingArguments(
            folder,
            per_device_train_batch_size=4,
            num_train_epochs=1,
            logging_steps=50,
            save_strategy="no",
            report_to=[],
            disable_tqdm=True,
            bf16=True,
        )
        Trainer(llama(), arguments, train_dataset=rows).train()  # <- readback-per-run, sync-per-run


@case
def generate() -> None:
    def stop(tokens: torch.Tensor, scores: torch.Tensor) -> torch.Tensor:
        """A kernel computes whether to stop, and the doubles run none."""
        if tokens.shape[1] == 56:
            raise StopIteration
        return scores

    model, prompt = llama().eval(), torch.randint(100, (1, 8)).cuda()
    options = {"max_new_tokens": 48, "do_sample": False, "pad_token_id": 0, "logits_processor": [stop]}
    with contextlib.suppress(StopIteration):
        model.generate(prompt, **options)  # <- readback-per-run


if __name__ == "__main__":
    main()
