"""The seven methods of the INL paper, with equal tuning, beside its published figures.

python -m benchmarks.papers --data DIR --write     # the table of docs/results.md
python -m benchmarks.papers ogb --size full        # the paper's Table 6, which downloads the OGB graphs
"""

from benchmarks.common import markdown, publish
from benchmarks.studies import SEVEN, main
from inl_scale.apps.commands.printing import comparison_rows, points

NAMES = ("ERM", "IRM", "GroupDRO", "V-REx", "EERM", "GIL", "INL")
RATIO = 0.7
# Li et al., Table 5, at that ratio: means for the methods of SEVEN, in that order.
PUBLISHED = {
    "citeseer": (40.1, 42.9, 40.7, 41.0, 41.5, 44.9, 54.8),
    "photo": (39.2, 42.2, 41.2, 37.5, 41.7, 41.8, 46.9),
}
AS_IN_THE_PAPERS = {"backbone": "gcn"}


def comparison(bench):
    stores = [bench.store("shift", base=base, ratio=RATIO) for base in PUBLISHED] + [bench.store("twitch")]
    columns = []
    for store in stores:
        methods = bench.compare(store, SEVEN, **AS_IN_THE_PAPERS)["methods"]
        columns.append([points(methods[name]["mean_of_tests"]) for name in SEVEN])
    header = ("Method", "CiteSeer", "Published", "Amazon-Photo", "Published", "Twitch")
    rows = zip(NAMES, columns[0], PUBLISHED["citeseer"], columns[1], PUBLISHED["photo"], columns[2])
    publish("results.md", "papers", markdown([header, *rows]), bench.write)


def ogb(bench):
    for name, hidden in (("ogbn-arxiv", 128), ("ogbn-proteins", 256)):
        for backbone in ("sage", "gat"):
            settings = {"hidden": hidden, "backbone": backbone, "micro_batch": 256}
            summary = bench.compare(bench.store(name), SEVEN, backbone, **settings)
            publish("results.md", f"{name}, {backbone}", markdown(comparison_rows(summary)), write=False)


EXPERIMENTS = {"comparison": comparison, "ogb": ogb}

if __name__ == "__main__":
    main(__doc__, EXPERIMENTS, ["comparison"])
