"""torchrun --nproc-per-node 2 examples/finetune.py TEXT FOLDER"""

import sys
from pathlib import Path

import torch
from schedc.pipelining import split
from transformers import AutoModelForCausalLM, AutoTokenizer

name = "HuggingFaceTB/SmolLM2-135M-Instruct"
torch.distributed.init_process_group("gloo")
tokens = torch.tensor(AutoTokenizer.from_pretrained(name)(Path(sys.argv[1]).read_text()).input_ids)
batches = [{"input_ids": rows, "labels": rows} for rows in tokens.unfold(0, 64, 64).split(4)]
model = AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32).train()

pipeline = split(model, batches[0], n_microbatches=4)  # Measures, cuts, tunes and proves.
optimizer = torch.optim.AdamW(pipeline.parameters(), lr=2e-5)
for batch in batches:
    print(f"loss {pipeline.step(**batch):.3f}\n", end="")
    pipeline.clip_grad_norm_(1.0)
    optimizer.step()
    optimizer.zero_grad()
pipeline.save_pretrained(sys.argv[2])
torch.distributed.destroy_process_group()
