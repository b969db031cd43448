"""The engine's names as a radiologist reads them. A name with no entry here is shown as it is."""

from collections.abc import Iterable

from GuidedMorphSlicerLib.i18n import tr as _

SETTINGS = {
    "stop_after": {
        "rigid": _("Shift and turn (rigid)"),
        "affine": _("Stretch as a whole (affine)"),
        "stage1": _("Deform the whole organ"),
        "stage2": _("Refine with guidance (all stages)"),
    },
    "similarity": {"correlation": _("Local correlation"), "squared-error": _("Squared error")},
    "guidance": {"frangi": _("Vessels and ducts"), "mask": _("The whole organ"), "none": _("None")},
    "label_warp": {"distance": _("Smooth outlines"), "nearest": _("Nearest voxel")},
    "device": {"auto": _("GPU if there is one"), "cpu": _("CPU"), "cuda": _("GPU")},
}

SCANS = {"fixed": _("current scan"), "moving": _("prior scan")}

MODELS = {
    "breast": _("registers breast MRI"),
    "breast-segmentation": _("outlines breast and dense tissue, for guidance"),
    "prostate": _("registers prostate MRI with ultrasound"),
}

FIGURES = {
    "tre_mm": _("Landmark error, mm"),
    "affine_tre_mm": _("Landmark error of the affine alone, mm"),
    "start_tre_mm": _("Landmark error with the scans only centred, mm"),
    "misfit": _("Image misfit (0 is best)"),
    "affine_misfit": _("Image misfit of the affine alone"),
    "multiscale_dice": _("Multiscale Dice of the outlines"),
    "mean_dice": _("Mean Dice"),
    "breast_dice": _("Breast Dice"),
    "dense_dice": _("Dense tissue Dice"),
}

STEPS = {
    "load": _("Starting the engine"),
    "prepare": _("Preparing the scans"),
    "read": _("Reading the scans"),
    "mask": _("Finding the organ"),
    "outline": _("Outlining the gland"),
    "start": _("Finding a starting position"),
    "rigid": _("Shifting and turning"),
    "affine": _("Aligning as a whole"),
    "stage1": _("Deforming the whole organ"),
    "stage2": _("Refining the detail"),
    "inverse": _("Finding the way back"),
    "compare": _("Comparing the scans"),
    "warp": _("Warping"),
    "check": _("Checking the result"),
    "page": _("Writing the report"),
    "dicom": _("Writing DICOM"),
}

MODES = {
    "off": _("Off"),
    "side-by-side": _("Side by side"),
    "fade": _("Fade"),
    "flicker": _("Flicker"),
    "checkerboard": _("Checkerboard"),
    "fusion": _("Colour fusion"),
    "subtraction": _("Subtraction"),
    "jacobian": _("Volume change (Jacobian)"),
    "grid": _("Warped grid"),
    "doubt": _("Where the match is doubtful"),
}

SERIES_MODES = {
    "off": _("Off"),
    "subtractions": _("Subtraction, before and after"),
    "mips": _("MIP, before and after"),
}

STUDY_MODES = {
    "off": _("Off"),
    "subtractions": _("Each visit's subtraction"),
    "mips": _("Each visit's MIP"),
    "phases": _("Each visit's scan"),
    "differences": _("Current minus prior"),
}

STAGES = {
    "unregistered": _("Unregistered"),
    "centred": _("None (glands centred only)"),
    "rigid": _("Rigid"),
    "affine": _("Affine"),
    "deformable": _("Deformable"),
}

VERDICTS = {
    "good": _("Aligned. The automatic checks found no problem; confirm it in the overlay."),
    "review": _("Aligned, but look closely before you rely on it."),
    "failed": _("Not aligned. Do not use this result."),
}


def labelled(keys: Iterable[str], labels: dict[str, str]) -> dict[str, str]:
    return {key: labels.get(key, key) for key in keys}


def device(name: str) -> str:
    return _("the CPU") if name == "cpu" else _("the GPU ({name})").format(name=name)
