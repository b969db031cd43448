"""The prostate phantom in many sizes, pressed more or less, and framed differently in each scan."""

import numpy as np

from guidedmorph.geometry.points import Points
from guidedmorph.geometry.volume import Volume
from guidedmorph.prostate_phantom import prostate_pair

_MOST_CROPPED_MM = {"fixed": (14, 6, 8), "moving": (24, 24, 10)}  # from one side of each axis (i, j, k)


def pair(seed: int, size: str) -> dict[str, Volume | Points]:
    random = np.random.default_rng([seed, 1])
    made = prostate_pair(seed, small=size == "small", probe_mm=random.uniform(4, 10))
    scale, items = random.uniform(0.88, 1.1), dict[str, Volume | Points]()
    for side, most_mm in _MOST_CROPPED_MM.items():
        scan, gland, urethra, lesions = (getattr(made, side + part) for part in ("", "_gland", "_urethra", "_lesions"))
        cuts = np.round(random.uniform(-1, 1, 3) * most_mm / scan.grid.spacing_mm).astype(int)
        box = tuple(
            slice(max(cut, 0), count + min(cut, 0)) for cut, count in zip(cuts[::-1], scan.grid.shape, strict=True)
        )
        grid = scan.grid.block(box).moved(np.diag([scale, scale, scale, 1]))
        # The first lesion stands for a cyst that both scans show. The second only judges.
        parts = {
            side: scan.values,
            f"{side}_mask": gland.values,
            f"{side}_guidance": urethra.values | (lesions.values == 1),
            "fixed_labels" if side == "fixed" else "labels": (lesions.values == 2).astype(np.uint8),
        }
        items |= {name: Volume(values[box], grid) for name, values in parts.items()}
        items[f"{side}_points"] = Points(scale * getattr(made, f"{side}_points").ras)
    return items
