"""What a model can be trained for. Names stand for the classes, so that reading the table imports no torch."""

from dataclasses import dataclass

SIZES = ("small", "paper")


@dataclass(frozen=True)
class Purpose:
    task: str  # module:class, under training.tasks
    paper: str  # its settings file, under training/papers
    preset: str  # what `generate` writes in the manifest; the first purpose with a preset is that preset's default
    synthetic: str  # its generator, under training.synthetic


PURPOSES = {
    "breast": Purpose("breast:BreastTask", "guidedmorph.toml", "breast-visits", "breast"),
    "breast-segmentation": Purpose(
        "breast_segmentation:SegmentationTask", "guidedmorph.toml", "breast-visits", "breast"
    ),
    "prostate": Purpose("prostate:ProstateTask", "prostate.toml", "prostate", "prostate"),
    "mammography": Purpose("mammography:MatcherTask", "mammography.toml", "mammography", "letters"),
    "mammography-dense": Purpose("mammography_dense:DenseTask", "mammography.toml", "mammography", "letters"),
}
