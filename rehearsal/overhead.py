"""Prints what the stand-in adds to the host's time in a training step of GPT-2 large.

tools/rehearse rehearsal/overhead.py
SPILLWAY_REHEARSAL_OBSERVE=0 tools/rehearse rehearsal/overhead.py
"""

import torch
import transformers

import rehearsal

STEPS = 30


def main() -> None:
    config = transformers.GPT2Config(n_embd=1280, n_layer=36, n_head=20, use_cache=False)
    with torch.device("cuda"):
        model = transformers.GPT2LMHeadModel(config).bfloat16()
        tokens = torch.zeros(8, 1024, dtype=torch.long)
    optimizer = torch.optim.AdamW(model.parameters(), fused=True)
    steps = []
    for _ in range(STEPS):
        with rehearsal.measure() as step:
            model(tokens, labels=tokens).loss.backward()
            optimizer.step()
            optimizer.zero_grad()
        steps.append(step)
    # Other processes can only add to the host's time.
    best = min(steps, key=lambda step: step.host_seconds - step.counters.blocked_seconds)
    counted = best.counters
    print(f"the best of {STEPS} steps, in ms")
    print(f"rehearsed step  {1e3 * best.seconds:6.1f}")
    print(f"modelled ops    {1e3 * counted.op_seconds:6.1f}")
    print(f"host, working   {1e3 * (best.host_seconds - counted.blocked_seconds):6.1f}")
    print(f"stand-in's own  {1e3 * counted.own_seconds:6.1f}")


if __name__ == "__main__":
    main()
