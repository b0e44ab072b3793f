"""One process prefills a prompt and streams each layer as it is computed; another decodes.

It needs torch and transformers 5.27 or later, and downloads the model the first time.
"""

from __future__ import annotations

import multiprocessing
import sys

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

import xlane
from xlane.transformers import cache_spec, prefill, receive

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


def prefill_worker(decode_address: str, prompt: list[int]) -> None:
    model = AutoModelForCausalLM.from_pretrained(MODEL)
    with xlane.Engine() as engine, xlane.Cluster(engine, 1, "prompt") as cluster:
        cache = cluster.alloc(0, cache_spec(model, slots=1, tokens=1024))
        peer = cluster.link(decode_address)
        prefill(model, torch.tensor([prompt]), cluster, cache, xlane.Remote.key(peer, "chat"))


def main(question: str) -> None:
    tokenizer = AutoTokenizer.from_pretrained(MODEL)
    model = AutoModelForCausalLM.from_pretrained(MODEL)
    chat = [{"role": "user", "content": question}]
    inputs = tokenizer.apply_chat_template(chat, add_generation_prompt=True, return_tensors="pt")
    # Decoding starts from the prompt's last token, so only the rest is prefilled.
    prompt = inputs["input_ids"][0, :-1].tolist()

    with xlane.Engine() as engine, xlane.Cluster(engine, 2, "decoder") as cluster:
        cache = cluster.alloc(0, cache_spec(model, slots=1, tokens=1024))
        lease = cluster.reserve("chat", cache.slot(0, tokens=len(prompt)), duration=300)
        spawn = multiprocessing.get_context("spawn")
        worker = spawn.Process(target=prefill_worker, args=(engine.address, prompt))
        worker.start()
        past = receive(cache, lease, len(prompt))
        worker.join()

    output = model.generate(**inputs, cache=past, max_new_tokens=16, do_sample=False)
    print(tokenizer.decode(output[0, len(prompt) + 1 :], skip_special_tokens=True))


if __name__ == "__main__":
    main(" ".join(sys.argv[1:]) or "What is the capital of France?")
