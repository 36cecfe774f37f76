"""All labels here are synthetic."""

import json
import subprocess

import numpy as np
import pytest
from pytest import approx
from scipy import stats

from hemra.analysis.stats.agreement import agreement, krippendorff_alpha, spearman
from hemra.analysis.stats.inference import prediction_powered
from support.estimates import across_many_tasks
from support.peers import peer_environment

ORACLES = """
import json, sys
import numpy as np
from ppi_py import ppi_mean_ci, ppi_mean_pointestimate
from sklearn.metrics import accuracy_score, cohen_kappa_score, recall_score

samples, (truth, said) = json.load(sys.stdin)
powered = [
    [float(np.ravel(x)[0]) for x in (ppi_mean_pointestimate(*own), *ppi_mean_ci(*own, alpha=0.05))]
    for own in ([np.array(part) for part in sample] for sample in samples)
]
scores = [accuracy_score, recall_score, lambda *both: recall_score(*both, pos_label=0), cohen_kappa_score]
print(json.dumps([powered, [score(truth, said) for score in scores]]))
"""


@pytest.mark.parametrize(("level", "alpha"), [("nominal", 0.743421), ("ordinal", 0.815388), ("interval", 0.849107)])
def test_krippendorffs_textbook_data_give_his_alphas(level, alpha):
    raters = ["123321412...", "1233224125.3", ".3332342251.", "12332441251."]
    units = [[float(mark) for mark in unit if mark != "."] for unit in zip(*raters, strict=True)]
    assert krippendorff_alpha(units, level) == approx(alpha, abs=1e-6)


def test_rank_correlation_matches_scipy_with_ties():
    one, other = np.random.default_rng(0).integers(0, 5, (2, 60)) / 4
    assert spearman(one, one + other) == approx(stats.spearmanr(one, one + other).statistic)


def test_a_figure_that_the_labels_cannot_give_is_not_made_up():
    result = agreement(np.ones(8), np.ones(8))
    assert (result.accuracy, result.specificity, result.kappa) == (1, None, None) and result.accuracy_low < 0.7


@pytest.mark.slow
def test_ppi_and_agreement_match_ppi_python_and_scikit_learn():
    chance, samples = np.random.default_rng(1), []
    for labelled, slope in ((20, 1), (2000, 0.7), (30, -1), (30, 0.2)):
        truth = chance.normal(0.1, 0.3, labelled * 6)
        judged = slope * truth + chance.normal(0.2, 0.05, len(truth))
        samples.append([truth[:labelled], judged[:labelled], judged[labelled:]])
    passed = chance.random(50) < 0.6
    marks = np.array([passed, passed ^ (chance.random(50) < 0.2)], float)
    asked = json.dumps([[[part.tolist() for part in sample] for sample in samples], marks.tolist()])
    python = peer_environment("ppi-python==0.2.3") / "python"
    done = subprocess.run([python, "-c", ORACLES], input=asked, capture_output=True, text=True, check=True)
    powered, scores = json.loads(done.stdout)
    for sample, (diff, low, high) in zip(samples, powered, strict=True):
        estimate, _ = prediction_powered(*sample, 1)
        assert estimate.diff == approx(diff) and estimate.low < low and high < estimate.high
        if len(sample[0]) == 2000:
            assert estimate.high - estimate.low == approx(high - low, rel=0.002)
    ours = agreement(*marks)
    assert [ours.accuracy, ours.sensitivity, ours.specificity, ours.kappa] == approx(scores)


def passes(false_passes, slips):
    """B truly passes 5 points more often than A, and the judge lets through a share of B's failures."""

    def draw(chance, tasks):
        a, b = chance.random(tasks) < 0.5, chance.random(tasks) < 0.55
        judged_a = a ^ (chance.random(tasks) < slips)
        judged_b = (b ^ (chance.random(tasks) < slips)) | (chance.random(tasks) < false_passes)
        return np.array([a, b, judged_a, judged_b], float)

    return draw


def spread(chance, tasks):
    a, b = chance.beta(2, 2, tasks), chance.beta(2.2, 1.8, tasks)
    return np.clip([a, b, a + chance.normal(0, 0.1, tasks), b + chance.normal(0.1, 0.1, tasks)], 0, 1)


JUDGES = {"lenient and noisy": passes(0.4, 0.05), "rarely wrong": passes(0.15, 0), "spread": spread}


@pytest.mark.parametrize("labelled", [20, 40, 100])
@pytest.mark.parametrize("judge", JUDGES)
def test_the_corrected_interval_covers_the_truth_where_a_biased_judges_own_does_not(judge, labelled):
    chance, covered, widths = np.random.default_rng(0), [], []
    a, b, judged_a, judged_b = np.stack([JUDGES[judge](chance, 400) for _ in range(2000)], axis=1)
    by_judge = across_many_tasks(judged_a, judged_b, 1)
    by_labels = across_many_tasks(a[:, :labelled], b[:, :labelled], 1)
    for truth, said, plain, alone in zip(b - a, judged_b - judged_a, by_judge, by_labels, strict=True):
        corrected, _ = prediction_powered(truth[:labelled], said[:labelled], said[labelled:], 1)
        covered.append([one.low <= 0.05 <= one.high for one in (corrected, plain)])
        widths.append([one.high - one.low for one in (corrected, alone)])
    (corrected, plain), (narrow, wide) = np.mean(covered, axis=0), np.mean(widths, axis=0)
    print(f"{judge}, {labelled} tasks: {corrected:.1%} against {plain:.1%}; width {narrow / wide:.2f} of labels alone")
    assert corrected >= 0.93 and plain < 0.7 and narrow < wide
