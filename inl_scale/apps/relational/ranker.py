"""Boosted trees that order the targets proposed for a source."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from inl_scale.apps.auto.tabular_models import booster_from, lightgbm_threads

ROUNDS = 200


@dataclass
class Ranker:
    features: list[str]
    text: str  # LightGBM's own model file

    @classmethod
    def fit(cls, x: np.ndarray, features: list[str], is_link: np.ndarray, weight: np.ndarray, seed: int) -> Ranker:
        import lightgbm  # slow to import

        parameters = {
            "objective": "binary",
            "num_leaves": 15,
            "learning_rate": 0.04,
            "min_data_in_leaf": int(np.clip(len(x) // 200, 5, 100)),
            "feature_fraction": 0.3,
            "lambda_l2": 10.0,
            "max_bin": 63,
            "extra_trees": True,
            "seed": seed % 2**31,
            "deterministic": True,
            "force_col_wise": True,
            "num_threads": lightgbm_threads(),
            "verbosity": -1,
        }
        booster = lightgbm.train(parameters, lightgbm.Dataset(x, is_link, weight=weight), ROUNDS)
        return cls(features, booster.model_to_string())

    def probabilities(self, x: np.ndarray, features: list[str]) -> np.ndarray:
        """Features are matched by name, and one that is absent is missing."""
        place = {name: index for index, name in enumerate(features)}
        columns = np.array([place.get(name, -1) for name in self.features])
        inputs = np.where(columns >= 0, x[:, columns], np.nan)
        return np.asarray(booster_from(self.text).predict(inputs, num_threads=lightgbm_threads()))
