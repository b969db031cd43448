"""greedy.py FIXED MOVING FIELD.nii [THREADS]: register with Greedy, at settings tuned for time on breast MRI."""

import os
import sys
from pathlib import Path

from picsl_greedy import Greedy3D

if __name__ == "__main__":
    fixed, moving, field = (Path(path).resolve() for path in sys.argv[1:4])
    threads = sys.argv[4] if sys.argv[4:] else os.cpu_count()
    # Greedy splits its command at spaces, so it gets short names in the output's folder.
    os.chdir(field.parent)
    Path("fixed.nrrd").symlink_to(fixed)
    Path("moving.nrrd").symlink_to(moving)
    images = "-float -m NCC 2x2x2 -i fixed.nrrd moving.nrrd"
    for step in (
        f"{images} -a -ia-image-centers -n 100x50x0x0 -o affine.mat",
        f"{images} -it affine.mat -n 100x100x50x0 -s 4vox 0.7vox -o deformable.nii",
        f"-rf fixed.nrrd -r deformable.nii affine.mat -rc {field.name}",
    ):
        Greedy3D().execute(f"-threads {threads} {step}")
