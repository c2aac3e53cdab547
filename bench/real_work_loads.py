"""real_work_loads.py training|generation|simulation: an ordinary GPU job, which knows nothing of gpuslice.

It goes through the same items for ever, and prints `step ITEM RESULT` for each. An item's result is the same
to the bit in every pass and every run. After SIGUSR1, `generation` leaks until it runs out of memory, then
prints `refused BYTES`, lets go and carries on.
"""

import dataclasses
import hashlib
import itertools
import os
import signal
import sys
import threading
from collections.abc import Callable
from typing import Any

DEVICE = "cuda"
LEAK_BYTES = 512 << 20


@dataclasses.dataclass
class Load:
    items: int
    compute: Callable[[int], bytes]
    allocate: Callable[[int], object] | None = None
    out_of_memory: type[Exception] = MemoryError


def bytes_of(tensor: Any) -> bytes:
    return bytes(tensor.detach().float().cpu().numpy().tobytes())


def training(batch: int = 64, items: int = 40) -> Load:
    """ResNet-50, from the same weights in each pass."""
    import torch
    import torchvision

    torch.backends.cudnn.deterministic = True
    torch.manual_seed(0)
    model = torchvision.models.resnet50().to(DEVICE)
    initial = {name: value.clone() for name, value in model.state_dict().items()}
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01, momentum=0.9)

    def compute(item: int) -> bytes:
        if item == 0:
            model.load_state_dict(initial)
            optimizer.state.clear()
        torch.manual_seed(item)
        images = torch.randn(batch, 3, 224, 224, device=DEVICE)
        labels = torch.randint(1000, (batch,), device=DEVICE)
        optimizer.zero_grad()
        loss = torch.nn.functional.cross_entropy(model(images), labels)
        loss.backward()
        optimizer.step()
        assert loss.isfinite(), "a run that has diverged would equal any other"
        return bytes_of(loss)

    return Load(items, compute)


def generation(batch: int = 32, layers: int = 16) -> Load:
    """Greedy decoding by a Llama of a billion random weights. Long prompts keep the GPU the bottleneck."""
    import torch
    import transformers

    torch.backends.cuda.enable_cudnn_sdp(False)  # cuDNN's attention does not repeat its results.
    torch.manual_seed(0)
    config = transformers.LlamaConfig(
        hidden_size=2048, intermediate_size=8192, num_attention_heads=16, num_hidden_layers=layers
    )
    with torch.device(DEVICE):
        model = transformers.LlamaForCausalLM(config).to(torch.bfloat16).eval()

    def compute(item: int) -> bytes:
        torch.manual_seed(item)
        prompts = torch.randint(3, config.vocab_size, (batch, 1024), device=DEVICE)
        texts = model.generate(
            prompts,
            attention_mask=torch.ones_like(prompts),
            do_sample=False,
            min_new_tokens=8,
            max_new_tokens=8,
            pad_token_id=0,
        )
        return bytes_of(texts[:, 1024:])

    def allocate(size: int) -> object:
        return torch.empty(size, dtype=torch.uint8, device=DEVICE)

    return Load(4, compute, allocate, torch.OutOfMemoryError)


def simulation(side: int = 8192) -> Load:
    """An Ising model in JAX. It uses integers only, so the kernels that XLA picks cannot change a result."""
    os.environ["JAX_PLATFORMS"] = DEVICE  # JAX would otherwise fall back to the CPU.
    import jax
    import jax.numpy as jnp

    def sweep(number: Any, state: Any) -> Any:
        spins, key = state
        key, draw = jax.random.split(key)
        agreeing = sum(spins == jnp.roll(spins, shift, axis) for shift in (1, -1) for axis in (0, 1))
        chance = jnp.where(agreeing == 4, 7, jnp.where(agreeing == 3, 44, 256))  # In 256, near criticality.
        its_turn = (jnp.arange(side)[:, None] + jnp.arange(side) + number) % 2 == 0
        flips = jax.random.randint(draw, spins.shape, 0, 256) < chance
        return spins ^ (its_turn & flips), key

    def magnetisation(seed: Any) -> Any:
        spins, _ = jax.lax.fori_loop(0, 20, sweep, (jnp.ones((side, side), bool), jax.random.key(seed)))
        return spins.sum(axis=0)

    compiled = jax.jit(magnetisation)
    return Load(10, lambda item: bytes(jax.device_get(compiled(item)).tobytes()))


def serve(load: Load) -> None:
    leaking = threading.Event()
    signal.signal(signal.SIGUSR1, lambda *_: leaking.set())
    leaked = []
    for item in itertools.cycle(range(load.items)):
        try:
            if load.allocate and leaking.is_set():
                leaked.append(load.allocate(LEAK_BYTES))
            print("step", item, hashlib.sha256(load.compute(item)).hexdigest()[:16], flush=True)
        except load.out_of_memory:
            if not leaking.is_set():
                raise
            print("refused", len(leaked) * LEAK_BYTES, flush=True)
            leaking.clear()
            leaked.clear()


if __name__ == "__main__":
    loads: dict[str, Callable[[], Load]]
    loads = {"training": training, "generation": generation, "simulation": simulation}
    serve(loads[sys.argv[1]]())
