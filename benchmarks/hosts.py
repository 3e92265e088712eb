"""Features shared out among three hosts, against a whole copy on each. The hosts are those of harness/hosts.py.

python -m benchmarks.hosts --write

It needs the right to make network namespaces, and MinIO.
"""

import argparse
import json
import sys

from benchmarks.common import markdown, publish, saved, store_of

NODES = 500_000
SETTINGS = {
    "backbone": "gcn",
    "hidden": 32,
    "mask_network": "own",
    "environments": 3,
    "batch_size": 768,
    "fanout": (25, 10),
}


def on_a_host(uri, share):
    from benchmarks import cluster

    settings = SETTINGS | {"share_features": share, "storage": "s3://bucket/runs", "steps": 16}
    print(json.dumps(cluster.measure(uri, 3, **settings)[0]))


def measure():
    from harness.hosts import three_hosts

    store = store_of("papers-like", nodes=NODES)
    with three_hosts() as hosts:
        uri = hosts.upload(store.path, "papers")

        def run(share):
            script = f"from benchmarks.hosts import on_a_host; on_a_host({uri!r}, {share})"
            return json.loads(hosts.run(0, sys.executable, "-c", script).splitlines()[-1])

        shared = run(True)
        kept = max(file.stat().st_size for host in range(3) for file in hosts.disk_of(host).rglob("x.bin"))
        whole = run(False)
    return {
        "kept": kept / (store.path / "x.bin").stat().st_size,
        "bytes a step": shared["fetched_bytes_per_step"],
        "bytes a seed": shared["fetched_bytes_per_step"] / SETTINGS["batch_size"],
        "over replicated": shared["step_ms"] / whole["step_ms"],
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--write", action="store_true", help="put the table in docs/performance.md")
    found = saved("hosts", measure)
    rows = [
        ("Three hosts", "Measured"),
        ("The largest share of the features that one keeps", f"{found['kept']:.0%}"),
        (f"Fetched by all in a step of {SETTINGS['batch_size']} seeds", f"{found['bytes a step'] / 1e6:.1f} MB"),
        ("The step's time, over that with a whole copy on each", f"{found['over replicated']:.2f}"),
    ]
    publish("performance.md", "hosts", markdown(rows), parser.parse_args().write)


if __name__ == "__main__":
    main()
