"""The wyrand generator (Wang Yi), which has one word of state and takes one multiplication for each draw."""

import numpy as np

from clew.array_types import FloatArray
from clew.jit.compiler import jit_inline, jit_kernel, to_signed
from clew.jit.intrinsics import multiply_and_fold
from clew.jit.records import Record


class Rng(Record):
    state: np.uint64


def spawn_rngs(seed: int, count: int) -> list[Rng]:
    """Derive `count` independent generators from `seed`."""
    states = np.random.SeedSequence(seed).generate_state(count, np.uint64)
    return [Rng.create(state=state) for state in states]


@jit_kernel
def draw_bits(rng: Rng) -> np.uint64:
    """Return 64 random bits."""
    state = rng.state + np.uint64(0xA0761D6478BD642F)
    rng.state = state
    return multiply_and_fold(state, state ^ np.uint64(0xE7037ED1A0B428DB))  # type: ignore[no-any-return]


@jit_inline
def draw_uniform(rng: Rng) -> float:
    """Return a uniform sample from [0, 1)."""
    return float(np.int64(draw_bits(rng) >> np.uint64(11))) * 2.0**-53


@jit_inline
def draw_index(rng: Rng, count: int) -> int:
    """Return a uniform integer in [0, count). `count` must be at most 2**32."""
    return scale_to_range(draw_bits(rng), count)


@jit_inline
def draw_index_pair(rng: Rng, count: int) -> tuple[int, int]:
    """Return two independent results of `draw_index`, from the two halves of one draw."""
    bits = draw_bits(rng)
    return scale_to_range(bits, count), scale_to_range(bits << np.uint64(32), count)


@jit_inline
def scale_to_range(bits: np.uint64, count: int) -> int:
    """Map the high 32 of `bits` to [0, count), by multiplication instead of division."""
    return to_signed((bits >> np.uint64(32)) * np.uint64(count) >> np.uint64(32))


@jit_inline
def advance_lcg(state: np.uint64) -> np.uint64:
    """Step a linear congruential generator (Steele and Vigna, 2022). Use only the high half of the result.

    It extends one draw into a short sequence, at less cost than `draw_bits`.
    """
    return state * np.uint64(0xD1342543DE82EF95) + np.uint64(1)


@jit_inline
def sample_weighted(rng: Rng, weights: FloatArray, total: float) -> int:
    """Return an index with probability `weights[index] / total`, or a uniform index if `total` is 0."""
    if total <= 0:
        return draw_index(rng, len(weights))
    remainder = draw_uniform(rng) * total
    sampled_index = 0
    for index in range(len(weights)):
        if weights[index] > 0 and remainder >= 0:
            remainder -= weights[index]
            sampled_index = index
    return sampled_index
