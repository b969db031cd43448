"""The commands that make and judge models."""

import argparse

from guidedmorph.cli.arguments.shared import DEVICE_HELP, NewCommand
from guidedmorph.training.purposes import PURPOSES, SIZES


def add_commands(command: NewCommand) -> None:
    _add_generate_options(command("generate", "make up pairs with known deformations, to try training without data"))
    _add_training_options(command("train", "train a network on the pairs that a manifest lists"))
    _add_evaluate_options(command("evaluate", "compare methods and models on a manifest's test patients"))


def _add_generate_options(command: argparse.ArgumentParser) -> None:
    add = command.add_argument
    add("--out", metavar="DIR", required=True, help="receives manifest.csv, and a folder for each pair")
    add("--purpose", choices=tuple(PURPOSES), default="breast", help="default: %(default)s")
    add("--pairs", metavar="N", type=int, default=24, help="each of another patient; default: %(default)s")
    add("--size", choices=SIZES, default="small", help="of the scans; default: %(default)s")
    add("--seed", metavar="N", type=int, default=0, help="another seed gives other patients; default: %(default)s")


def _add_training_options(
    command: argparse.ArgumentParser, out_help: str = "receives model.safetensors; the same command resumes there"
) -> None:
    add = command.add_argument
    add("manifest", metavar="MANIFEST", help="a CSV table with the columns patient, fixed, moving and more")
    add("--out", metavar="DIR", required=True, help=out_help)
    add("--purpose", choices=tuple(PURPOSES), help="default: what the manifest's preset says, or else breast")
    add("--size", choices=SIZES, default="small", help="small (default) suits a CPU; paper is the published size")
    add("--steps", metavar="N", type=int, help="default: the size's own")
    add("--seed", metavar="N", type=int, help="of the first weights, the order and the augmentation; default: 0")
    add("--settings", metavar="FILE", help="a TOML file that overrides the paper's settings")
    add("--set", metavar="KEY=VALUE", dest="changes", action="append", default=[], help="such as objective.alpha=2")
    add("--cache", metavar="DIR", help="prepared pairs, which runs can share; default: cache in the output folder")
    add("--device", help=DEVICE_HELP)


def _add_evaluate_options(command: argparse.ArgumentParser) -> None:
    _add_training_options(command, "receives the tables and box plots, and any models that are trained")
    add = command.add_argument_group(
        "what to compare", "The options of train, from --size to --cache, serve --folds and --ablations."
    ).add_argument
    add("--model", metavar="FILE", action="append", help="what train wrote; may be repeated")
    add("--folds", metavar="K", type=int, help="train and judge a model for each of K folds of patients")
    add("--ablations", action="store_true", help="train and judge the variants that the paper compared")
    add("--guided", action="store_true", help="give the manifest's masks to every method, needed or not")
