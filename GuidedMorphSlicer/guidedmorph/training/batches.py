"""The batch of each step. It follows from the seed and the step's number alone, so a run can resume anywhere."""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor

import numpy as np
import torch

from guidedmorph.training.cache import Prepared
from guidedmorph.training.task import Task
from guidedmorph.training.team import Team

type Batch = dict[str, torch.Tensor]

_ORDER, _AUGMENTATION = 0, 1  # separate streams of chance
_AHEAD_OF_A_GPU = 4


def batches(task: Task, samples: Sequence[Prepared], steps: range, team: Team) -> Iterator[Batch]:
    """This process's part of each step's batch. Each pass takes every sample once."""
    seed, size = task.recipe.training["seed"], task.recipe.training["batch"]

    def batch(step: int) -> Batch:
        first, drawn = (step * team.size + team.rank) * size, []
        for draw in range(first, first + size):
            passes, place = divmod(draw, len(samples))
            chosen = samples[np.random.default_rng([seed, _ORDER, passes]).permutation(len(samples))[place]]
            drawn.append(task.augment(chosen.read(), np.random.default_rng([seed, _AUGMENTATION, draw])))
        return {name: torch.from_numpy(np.stack([one[name] for one in drawn])).to(team.device) for name in drawn[0]}

    # Without a GPU the cores are busy already.
    return made_ahead(batch, steps, _AHEAD_OF_A_GPU) if team.device.type == "cuda" else map(batch, steps)


def made_ahead(make: Callable[[int], Batch], steps: range, ahead: int) -> Iterator[Batch]:
    with ThreadPoolExecutor(ahead) as pool:
        waiting: deque[Future[Batch]] = deque()
        for step in steps:
            waiting.append(pool.submit(make, step))
            if len(waiting) > ahead:
                yield waiting.popleft().result()
        yield from (made.result() for made in waiting)
