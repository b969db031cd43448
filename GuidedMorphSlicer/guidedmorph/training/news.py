"""What a training run tells its caller as it goes."""

from dataclasses import dataclass, field


@dataclass(frozen=True)
class News:
    kind: str  # generated, prepared, split, set-aside, resumed, step, validation, or best: a validation that is kept
    count: int = 0  # of rows or steps
    total: int = 0
    figures: dict[str, float] = field(default_factory=dict)  # losses, validation figures, or patients in each part
    folder: str = ""  # where an earlier run was set aside, inside the output folder
