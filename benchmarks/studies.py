"""Equal-budget comparisons at three sizes, for the accuracy benchmarks. Each resumes where it stopped."""

import argparse
from dataclasses import dataclass

import inl_scale
from benchmarks.common import WORK, store_of

SEVEN = ("erm", "irm", "groupdro", "vrex", "eerm", "gil", "inl")
FIRST_SEED = 20  # the defaults were developed on lower ones
SIZES = {
    "smoke": {"trials": 1, "seeds": 2, "epochs": 1, "patience": 0},
    "quick": {"trials": 3, "seeds": 3, "epochs": 60, "patience": 10},
    "full": {"trials": 20, "seeds": 10, "epochs": 200, "patience": 40},
}


@dataclass
class Bench:
    size: str
    data: str | None
    write: bool
    workers: int = 1

    @property
    def budget(self):
        return SIZES[self.size]

    @property
    def seeds(self):
        return range(FIRST_SEED, FIRST_SEED + self.budget["seeds"])

    def store(self, name, **options):
        return store_of(name, self.data, **options)

    def folder(self, store, tag=""):
        return WORK / "studies" / self.size / f"{store.path.name}{'-' + tag if tag else ''}"

    def compare(self, store, methods, tag="", **settings):
        """Small graphs gain nothing from small micro-batches, so each environment's share is one."""
        settings = self.budget | {"micro_batch": 1024, "cpus_per_worker": 1, "workers": self.workers} | settings
        return inl_scale.compare(store, self.folder(store, tag), methods=methods, **settings)


def main(description, experiments, default=None):
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument(
        "experiments", nargs="*", default=default or list(experiments), help=f"of {', '.join(experiments)}"
    )
    parser.add_argument("--size", choices=SIZES, default="quick")
    parser.add_argument("--data", help="folder with a subfolder for each data set (default: download)")
    parser.add_argument("--workers", type=int, default=1, help="trials to run side by side")
    parser.add_argument("--write", action="store_true", help="put the tables in docs/results.md")
    arguments = parser.parse_args()
    for name in arguments.experiments:
        if name not in experiments:
            parser.error(f"unknown experiment {name}")
    for name in arguments.experiments:
        experiments[name](Bench(arguments.size, arguments.data, arguments.write, arguments.workers))
