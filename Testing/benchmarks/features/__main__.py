"""Time every feature on phantoms. From the repository's root: python -m Testing.benchmarks.features --help"""

import argparse
import pkgutil
import tempfile
from importlib import import_module
from pathlib import Path

from Testing.benchmarks.features.measuring import SIZES, seconds


def all_features():
    names = [found.name for found in pkgutil.iter_modules([str(Path(__file__).parent)]) if found.name != "__main__"]
    modules = [import_module(f"{__package__}.{name}") for name in names]
    return {feature.__name__: feature for module in modules for feature in getattr(module, "FEATURES", ())}


def main():
    features = all_features()
    parser = argparse.ArgumentParser(prog=f"python -m {__package__}", description="Prints a Markdown table.")
    parser.add_argument("--only", nargs="+", default=list(features), choices=features)
    parser.add_argument("--sizes", nargs="+", default=SIZES, choices=SIZES, help="large is ten times usual")
    options = parser.parse_args()
    print("| Feature | Interface | Size | Seconds | Instead | Its seconds |\n" + "|---" * 6 + "|")
    for name in options.only:
        for size in options.sizes:
            with tempfile.TemporaryDirectory() as folder:
                for row in features[name](size, Path(folder)):
                    ours, peer = (f"{seconds(call):.3f}" if call else "" for call in (row.ours, row.peer))
                    print(
                        "|", " | ".join([row.feature, row.interface, size, ours, row.peer_name, peer]), "|", flush=True
                    )


if __name__ == "__main__":
    main()
