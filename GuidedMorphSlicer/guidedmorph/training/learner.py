"""A network with its optimiser: one step, and the state that lets it go on exactly."""

import math
from typing import Any

import torch
from torch import Tensor, nn

from guidedmorph.geometry.space import Array
from guidedmorph.training.curves import Figures
from guidedmorph.training.task import Task
from guidedmorph.training.team import Team

_NETWORK, _OPTIMISER = "network/", "optimiser/"


class _Objective(nn.Module):
    """DistributedDataParallel wants one call of `forward` a step, however the task uses its network."""

    def __init__(self, task: Task, network: nn.Module) -> None:
        super().__init__()
        self.task, self.network = task, network

    def forward(self, batch: dict[str, Tensor], done: float) -> dict[str, Tensor]:
        losses = self.task.loss(self.network, batch, done)
        return {name: loss if name == "loss" else loss.detach() for name, loss in losses.items()}


class Learner:
    def __init__(self, task: Task, team: Team) -> None:
        self._settings, self._team = task.recipe.training, team
        torch.manual_seed(self._settings["seed"])
        self.network = task.build().to(team.device)
        self._objective: nn.Module = _Objective(task, self.network)
        if team.size > 1:
            self._objective = nn.parallel.DistributedDataParallel(self._objective, find_unused_parameters=True)
        self._optimiser = torch.optim.AdamW(self.network.parameters(), weight_decay=self._settings["weight_decay"])
        is_mixed = team.device.type == "cuda" and self._settings["mixed_precision"]
        self._scaler = torch.amp.GradScaler(team.device.type, enabled=is_mixed)

    def learn(self, batch: dict[str, Tensor], step: int) -> Figures | None:
        """The losses, averaged over the team. None if the loss or its gradient is not finite; no weight then moves."""
        self.network.train()
        self._optimiser.zero_grad()
        with torch.autocast(self._team.device.type, torch.float16, enabled=self._scaler.is_enabled()):
            losses = self._objective(batch, step / self._settings["steps"])
        self._scaler.scale(losses["loss"]).backward()
        self._scaler.unscale_(self._optimiser)
        norm = nn.utils.clip_grad_norm_(self.network.parameters(), self._settings["gradient_limit"] or math.inf)
        values = self._team.mean(torch.stack([loss.detach().float().to(norm.device) for loss in losses.values()]))
        figures = dict(zip(losses, values.tolist(), strict=True))
        # In half precision a gradient overflows now and then, and the scaler skips that step.
        if not math.isfinite(figures["loss"]) or not (self._scaler.is_enabled() or norm.isfinite()):
            return None
        self._optimiser.param_groups[0]["lr"] = self._rate(step)
        self._scaler.step(self._optimiser)
        self._scaler.update()
        return figures

    def weights(self) -> dict[str, Array]:
        return {name: _copied(tensor) for name, tensor in self.network.state_dict().items()}

    def state(self) -> tuple[dict[str, Array], dict[str, Any]]:
        """Copies of the arrays, and the scaler's JSON."""
        arrays = {_NETWORK + name: weight for name, weight in self.weights().items()}
        for index, moments in self._optimiser.state_dict()["state"].items():
            arrays |= {f"{_OPTIMISER}{index}/{name}": _copied(tensor) for name, tensor in moments.items()}
        return arrays, self._scaler.state_dict()

    def restore(self, arrays: dict[str, Array], scaler: dict[str, Any]) -> None:
        def part(prefix: str) -> dict[str, Tensor]:
            return {name.removeprefix(prefix): torch.tensor(arrays[name]) for name in arrays if name.startswith(prefix)}

        self.network.load_state_dict(part(_NETWORK))
        moments: dict[int, dict[str, Tensor]] = {}
        for key, tensor in part(_OPTIMISER).items():
            index, name = key.split("/")
            moments.setdefault(int(index), {})[name] = tensor
        self._optimiser.load_state_dict(self._optimiser.state_dict() | {"state": moments})
        if scaler:
            self._scaler.load_state_dict(scaler)

    def _rate(self, step: int) -> float:
        steps = self._settings["steps"]
        rising = min(1, (step + 1) / max(1, self._settings["warmup_share"] * steps))
        falling = (1 + math.cos(math.pi * step / steps)) / 2 if self._settings["schedule"] == "cosine" else 1
        return self._settings["rate"] * rising * falling


def _copied(tensor: Tensor) -> Array:
    return tensor.detach().to("cpu", copy=True).contiguous().numpy()
