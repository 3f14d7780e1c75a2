"""The model of a log, against enumeration of all paths and against data with a known structure."""

import itertools

import numpy as np
import pandas as pd
import pytest

import clew
from clew.core.features import Feature, FeatureKind
from clew.model_learning.latent.binning import FeatureBins
from clew.model_learning.latent.markov_check import compute_log_bayes_factor
from clew.model_learning.latent.model import LatentModel
from clew.model_learning.latent.steps import encode_dataset


def encode_frame(frame, features):
    dataset = clew.load_world(frame, features=features).tasks[0].dynamics
    return encode_dataset(dataset, np.ones(len(dataset.episodes.action), bool))


@pytest.mark.parametrize("is_sparse", [False, True])
def test_likelihood_and_expected_counts_equal_sums_over_all_paths(is_sparse):
    rng = np.random.default_rng(0)
    columns = {name: rng.integers(2, size=200) for name in ("x", "action", "reward")}
    steps = encode_frame(pd.DataFrame({"episode": np.arange(200) // 5, **columns}), ["x"])
    model = LatentModel.from_states(steps, rng.integers(3, size=len(steps)), is_sparse, is_confounded=False)
    episode = steps.select_rows(steps.row < 6)
    updated, posterior = model.run_em_step(episode)

    parts = model.edge_parts
    edge_indexes = {key: index for index, key in enumerate(zip(*parts, strict=True))}
    edge_probabilities = model.edges.counts / model.action_totals[parts.action, parts.state]
    emissions = np.zeros((len(episode), model.state_count))
    table = model.emissions.tabulate(episode)
    for row, context in enumerate(table.row_context):
        entries = slice(*table.indptr[context : context + 2])
        emissions[row, table.state[entries]] = table.likelihood[entries]
    total = 0
    counts = np.zeros(len(edge_indexes))
    for path in itertools.product((1, 2, 3), repeat=len(episode)):
        keys = zip(episode.action, episode.symbol, (0, *path), path, strict=False)
        indexes = [edge_indexes.get(key) for key in keys]
        if None not in indexes:
            probability = edge_probabilities[indexes].prod() * emissions[np.arange(len(path)), path].prod()
            total += probability
            np.add.at(counts, indexes, probability)
    assert posterior.log_likelihoods.sum() == pytest.approx(np.log(total), abs=1e-6)
    assert updated.edges.counts == pytest.approx(counts / total, abs=1e-6)


def test_features_that_predict_nothing_are_dropped_even_if_autocorrelated():
    rng = np.random.default_rng(0)
    wear = rng.integers(2, size=600).repeat(10)
    frame = pd.DataFrame(
        {
            "episode": np.arange(6000) // 30,
            "weather": np.convolve(rng.normal(size=6000), np.ones(40), "same"),
            "sensor": wear + rng.normal(size=6000),
            "noise": rng.exponential(size=6000),
            "action": rng.integers(2, size=6000),
            "reward": -wear,
        }
    )
    steps = encode_frame(frame, ["weather", "sensor", "noise"])
    assert list(steps.vocabulary.record_features.feature_index) == ["sensor"]


@pytest.mark.parametrize("scale", [1e-6, 1, 1e7])
def test_threshold_on_bin_edges_agrees_with_threshold_on_values(scale):
    values = np.random.default_rng(0).lognormal(size=2000) * scale
    bins = FeatureBins.from_column(Feature("x", FeatureKind.REAL), values)
    assert len(bins.values) > 12
    for edge in bins.values[:-1]:
        assert np.array_equal(bins.values[bins.encode(values)] <= edge, values <= edge)


def test_bayes_factor_detects_dependence_in_one_of_many_groups_and_none_in_noise():
    rng = np.random.default_rng(0)
    given, context, outcomes = (rng.integers(count, size=6000) for count in (60, 3, 4))
    assert compute_log_bayes_factor(outcomes, given, context) < 0
    assert compute_log_bayes_factor(np.where(given == 7, context, outcomes), given, context) > 20
