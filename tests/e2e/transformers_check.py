"""Prefills in one process and decodes in another, and compares every bit with a run in one.

Equal tokens would prove little, so the cache's bytes and each step's logits are compared.
"""

import multiprocessing

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer, DynamicCache

import xlane
from xlane.transformers import cache_spec, prefill, receive

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
QUESTION = "Explain, in a few sentences, why a language model keeps a cache of keys and values."
PATHS = {"shm": "pooled", "tcp": "tcp"}
STEPS = 8
PATIENCE = 300


def load():
    # How a sum is split among threads changes its last bits.
    torch.set_num_threads(1)
    return AutoModelForCausalLM.from_pretrained(MODEL)


def bits(tensor):
    return tensor.contiguous().view(torch.uint8).numpy().tobytes()


def cache_bits(past):
    return [bits(tensor) for layer in past.layers for tensor in (layer.keys, layer.values)]


@torch.no_grad()
def decode(model, past, token, steps=STEPS):
    """Each step's logits, decoding greedily."""
    logits = []
    for _ in range(steps):
        step = model(token, cache=past).logits
        logits.append(bits(step))
        token = step.argmax(-1)
    return logits


def hear(pipe):
    assert pipe.poll(PATIENCE), "the other process is silent"
    return pipe.recv()


def prefill_worker(pipe):
    model = load()
    # The last layer is not computed until the decoder says that it has the first.
    model.model.layers[-1].register_forward_pre_hook(lambda *_: hear(pipe))
    for transport in PATHS:
        address, prompt = hear(pipe)
        with (
            xlane.Engine(transport=transport) as engine,
            xlane.Cluster(engine, 1, "prompt") as cluster,
        ):
            cache = cluster.alloc(0, cache_spec(model, slots=2, tokens=128))
            to = xlane.Remote.key(cluster.link(address), "chat")
            prefill(model, torch.tensor(prompt), cluster, cache, to, slot=1)


def main():
    model, chat = load(), [{"role": "user", "content": QUESTION}]
    spawn = multiprocessing.get_context("spawn")
    pipe, theirs = spawn.Pipe()
    worker = spawn.Process(target=prefill_worker, args=(theirs,), daemon=True)
    worker.start()
    theirs.close()

    tokenizer = AutoTokenizer.from_pretrained(MODEL)
    ids = tokenizer.apply_chat_template(chat, add_generation_prompt=True, return_tensors="pt")
    prompt, last = ids["input_ids"][:, :-1], ids["input_ids"][:, -1:]
    tokens, alone = prompt.shape[1], DynamicCache()
    with torch.no_grad():
        model(prompt, cache=alone)
    expected_cache, expected_logits = cache_bits(alone), decode(model, alone, last)

    for transport, path in PATHS.items():
        with (
            xlane.Engine(transport=transport) as engine,
            xlane.Cluster(engine, 2, "decoder", events=True) as cluster,
        ):
            cache = cluster.alloc(0, cache_spec(model, slots=3, tokens=96))
            lease = cluster.reserve("chat", cache.slot(2, tokens=tokens), PATIENCE)
            pipe.send((engine.address, prompt.tolist()))
            lease.wait_layer(0, PATIENCE)
            assert not lease.done()
            pipe.send(None)
            past = receive(cache, lease, tokens, slot=2)
            (receipt,) = (e.receipt for e in cluster.events() if isinstance(e, xlane.Report))
            assert receipt.path == path, receipt
            assert cache_bits(past) == expected_cache, f"the cache differs over {transport}"
            assert decode(model, past, last) == expected_logits, (
                f"the logits differ over {transport}"
            )
            print(
                f"{transport}: {receipt.bytes} bytes of {tokens} tokens, streamed by layer, "
                f"and the logits of {STEPS} steps are bit-equal to one process's"
            )

            # The comparison must be able to fail: two tokens' values change places in one layer.
            values = torch.from_dlpack(cache.tensor(7, 1))[2]
            values[:, [3, 20]] = values[:, [20, 3]]
            spoilt = receive(cache, lease, tokens, slot=2)
            assert decode(model, spoilt, last, steps=1) != expected_logits[:1]

    worker.join()
    assert worker.exitcode == 0


if __name__ == "__main__":
    main()
