"""A Ray Tune sweep, with each trial in one process. Trials report validation's score, and never the test's."""

import tempfile
from pathlib import Path

import ray
from ray import tune

import inl_scale

folder = Path(tempfile.mkdtemp())
store = inl_scale.generate("shift", folder / "store")


def trial(settings):
    def report(line):
        tune.report({"valid": line["valid"], "nodes_per_second": line["nodes_per_second"]})

    out = folder / tune.get_context().get_trial_id()
    inl_scale.train(store, out, method="inl", epochs=3, cpus_per_worker=1, quiet=True, on_epoch=report, **settings)


ray.init(include_dashboard=False, _node_ip_address="127.0.0.1")
tuner = tune.Tuner(
    trial,
    param_space={"lr": tune.loguniform(1e-3, 3e-2), "hidden": tune.choice([32, 64])},
    tune_config=tune.TuneConfig(metric="valid", mode="max", num_samples=2),
    run_config=tune.RunConfig(storage_path=str(folder), verbose=0),
)
print(tuner.fit().get_best_result().config)
