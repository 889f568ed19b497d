"""Judges greedy answers by transformers' own logits. Runs in tools/export-environment.yml.

Stdin is a JSON list of prompts, each with its answer. Stdout gives, for each, how far the logit of its worst
token lies below the best one at that position.
"""

import json
import sys

import torch
import transformers

from sluice_tools.export_decoders import download


def main() -> None:
    model = transformers.AutoModelForCausalLM.from_pretrained(download(sys.argv[1]), dtype="float32")
    shortfalls = []
    with torch.inference_mode():
        for prompt, answer in json.load(sys.stdin):
            logits = model(torch.tensor([prompt + answer[:-1]])).logits[0, len(prompt) - 1 :]
            shortfalls.append(float((logits.amax(-1) - logits[range(len(answer)), answer]).max()))
    print(json.dumps(shortfalls))


if __name__ == "__main__":
    main()
