"""Compares `generate`'s greedy tokens with those of `transformers`, in f32 on the CPU.

    python3 transformers_agreement.py ./kfuse [MODEL]

Each prompt runs alone, and then all run as one batch, unfused.
"""

import json
import subprocess
import sys

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

TOKENS = 32
PROMPTS = [
    "Describe a walk through Paris.",
    "Write a Rust function that reverses a string.",
    "Explain in two sentences why the sky is blue.",
    "Write a long story about Zoë, a café in Kraków, and these: « 📚 ☕ »",
    "Sum these up: " + ", ".join(str(n * n) for n in range(80)),
]


def run_kfuse(program, name, prompts, plan):
    command = [program, "generate", name, "--backend=cpu", "--temperature=0", "--json"]
    command += [f"--max-tokens={TOKENS}", f"--plan={plan}", *(f"--prompt={it}" for it in prompts)]
    return json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)["prompts"]


def main(program, name="HuggingFaceTB/SmolLM2-135M-Instruct"):
    tokenizer = AutoTokenizer.from_pretrained(name)
    model = AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
    failures = 0
    for prompt, batched in zip(PROMPTS, run_kfuse(program, name, PROMPTS, "unfused")):
        chat = [{"role": "user", "content": prompt}]
        given = tokenizer.apply_chat_template(chat, add_generation_prompt=True, return_tensors="pt")
        count = given["input_ids"].shape[1]
        theirs = model.generate(**given, max_new_tokens=TOKENS, do_sample=False)[0].tolist()
        text = tokenizer.decode(theirs[count:], skip_special_tokens=True)
        answers = [*run_kfuse(program, name, [prompt], "fused"), batched]
        same = [
            it["prompt_tokens"] + it["tokens"] == theirs and it["text"] == text for it in answers
        ]
        print(f"{count} + {len(theirs) - count} tokens; alone and in the batch they agree: {same}")
        failures += not all(same)
    return int(failures > 0)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
