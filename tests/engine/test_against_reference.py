"""Follow simulated sessions event by event, and check each against the plain reference."""

from base64 import b64decode

import numpy as np
import pytest
from pytest import approx

from cutscore import score
from tests.designs import make_design, of_type, priced_by_hand, varied_bank, with_seconds
from tests.reference import Examinee
from tests.studies import simulate_log

LENGTH = 12
ACI = {"method": "aci", "confidence": 0.8, "min_items": 2, "max_items": LENGTH}
SPRT = {"method": "sprt", "delta": 0.4, "alpha": 0.1, "beta": 0.2, "max_items": LENGTH}
MIXED = ("2PL", "3PL", "4PL", "GRM", "GPCM")


def check_session(design, events):
    examinee, bank = Examinee(design), design.bank
    theta, undecided, given = design.estimation.start, design.cutscores, []
    ending = None
    for event in events:
        if event.type == "ItemAdministered":
            assert ending is None
            check_choice(examinee, event, theta, undecided, given, events[0].admission)
            given.append(bank.index[event.item])
        elif event.type == "ResponseRecorded":
            examinee.answers.append((given[-1], event.score))
        elif event.type == "EstimateUpdated":
            theta, se, at_bound = examinee.estimate()
            assert event.theta == approx(theta, abs=2e-5)
            assert (event.se, event.at_bound) == (approx(se, rel=1e-4), at_bound)
            theta = event.theta
            statistics = [examinee.statistic(c, theta, se) for c in design.cutscores]
            assert event.statistics == approx(statistics, rel=1e-4, abs=1e-6)
            possible = examinee.possible_categories(statistics, at_bound)
            between = design.cutscores[possible[0] : possible[-1]] if possible else ()
            undecided = between or design.cutscores
            ending = examinee.ending(statistics, theta, se, at_bound, len(given))
    assert ending == (events[-1].reason, getattr(events[-1], "category", None))


def check_choice(examinee, event, theta, undecided, given, admission):
    design = examinee.design
    rule, cutscore = design.selection, min(undecided, key=lambda c: abs(c - theta), default=0)
    aim = {"estimate": theta, "cutscore": cutscore, "midway": (theta + cutscore) / 2}.get(rule.at)
    if design.exposure and rule.at == "midway" and len(given) < 12:  # where prices scatter it
        aim = np.clip(event.at, *sorted((theta, cutscore)))
    moved = examinee.alternative() if design.estimation.is_alt and given else None
    aim, z = moved or (aim, None)
    if rule.weights == "posterior":
        aim = np.clip(aim, examinee.low + rule.delta, examinee.high - rule.delta)
    assert (event.at, event.alt_z) == (approx(aim, abs=1e-5), approx(z))
    left = [item for item in range(len(design.bank)) if item not in given]
    values = np.array(examinee.worth(event.at, left))
    if rule.per:
        values *= 60 / np.array(design.bank.attributes["seconds"], float)[left]
    if design.exposure:
        prices = [design.exposure.prices.get(design.bank.ids[item], 0) for item in left]
        values -= examinee.markup([b64decode(admission)[item] for item in left]) * prices
    assert event.item == design.bank.ids[left[np.argmax(values >= values.max() * (1 - 1e-8))]]
    assert event.criterion == approx(values.max(), rel=1e-4)


def check_design(thetas=(-2.5, 0.3, 1.2), **settings):
    design = make_design(**settings)
    logs = [simulate_log(design, 11, e, theta, thetas[:e]) for e, theta in enumerate(thetas)]
    for events in logs:
        check_session(design, events)
    return [event for events in logs for event in events]


@pytest.mark.parametrize("models", [("3PL",), MIXED], ids=["3PL", "mixed"])
@pytest.mark.parametrize("method", ["ml", "map", "eap", "wle", "mue", "gss"])
def test_each_estimator(method, models):
    bank = varied_bank(1, models=models, D=1.702)
    check_design(bank=bank, estimation={"method": method}, stopping=ACI)


@pytest.mark.parametrize("critical_z", [None, 0.3])
@pytest.mark.parametrize("method", ["ml-alt", "map-alt"])
def test_alt_moves_the_aim_and_logs_its_z(method, critical_z):
    estimation = {"method": method, "critical_z": critical_z}
    stopping = {"method": "fixed", "max_items": LENGTH}
    events = check_design(bank=varied_bank(2), estimation=estimation, stopping=stopping)
    assert any(item.alt_z for item in of_type(events, "ItemAdministered"))


@pytest.mark.parametrize("at", ["cutscore", "estimate", "midway"])
@pytest.mark.parametrize(
    "selection",
    [
        {"method": "fisher"},
        {"method": "kl"},
        {"method": "log-odds", "delta": 0.5},
        {"method": "mutual-information"},
        {"method": "mutual-information", "weights": "posterior"},
        {"method": "interval-fisher"},
    ],
    ids=lambda selection: "-".join(map(str, selection.values())),
)
@pytest.mark.parametrize("per", ["item", "minute"])
def test_each_selection_rule(selection, at, per):
    bank = varied_bank(3, models=MIXED[:3] if selection["method"] == "log-odds" else MIXED)
    selection = selection | {"at": at, "per": per}
    check_design(
        (-1.5, 0.6),
        bank=with_seconds(bank),
        cutscores=[-0.6, 0.7],
        selection=selection,
        stopping=SPRT,
    )


@pytest.mark.parametrize("per", ["item", "minute"])
def test_posterior_weighted_fisher(per):
    bank = with_seconds(varied_bank(4, n=25, models=MIXED))
    check_design(
        (0, 3), bank=bank, selection={"method": "weighted-fisher", "per": per}, stopping=ACI
    )


@pytest.mark.parametrize(
    ("selection", "cutscores"),
    [
        ({"at": "cutscore"}, [0.5]),
        ({"method": "kl", "at": "cutscore", "per": "minute"}, [-0.6, 0.7]),
        ({"at": "midway", "per": "minute"}, [-0.6, 0.7]),
        ({"at": "estimate"}, []),
        ({"method": "weighted-fisher"}, [0.5]),
    ],
    ids=str,
)
def test_prices_come_off_the_criterion_at_the_markup(selection, cutscores):
    bank, exposure = with_seconds(varied_bank(3, 25, MIXED)), priced_by_hand(25)
    stopping = {"method": "fixed", "max_items": 8}
    settings = {"bank": bank, "selection": selection, "cutscores": cutscores, "stopping": stopping}
    priced = check_design((-1.5, 0.6), **settings, exposure=exposure)
    plain = simulate_log(make_design(**settings), 11, 0, -1.5)
    orders = ([x.item for x in of_type(events, "ItemAdministered")] for events in (priced, plain))
    assert next(orders)[:8] != next(orders)


@pytest.mark.parametrize("cutscores", [[0.5], [-1, 0, 1.1]], ids=["one", "three"])
@pytest.mark.parametrize(
    "stopping",
    [
        SPRT,
        SPRT | {"method": "glr"},
        ACI,
        {"method": "fixed", "max_items": 6},
        {"method": "precision", "se": 0.4, "max_items": LENGTH},
    ],
    ids=lambda stopping: stopping["method"],
)
def test_each_stopping_rule(stopping, cutscores):
    check_design(bank=varied_bank(5, D=1.702), cutscores=cutscores, stopping=stopping)


@pytest.mark.parametrize(
    ("stopping", "method", "cutscores", "reason"),
    [
        (SPRT | {"delta": 0.1, "se": 0.4}, "map", [0.5], "precision"),
        (ACI | {"confidence": 0.999, "se": 0.4}, "eap", [-1, 0, 1.1], "precision"),
        (
            SPRT | {"delta": 0.05, "min_information": 1.5, "min_items": 1},
            "ml",
            [0.5],
            "min-information",
        ),
        (ACI | {"confidence": 0.999, "min_information": 1.5}, "eap", [-1, 1], "min-information"),
        (ACI | {"min_information": 3, "se": 0.1}, "wle", [0.5], "min-information"),
    ],
)
def test_each_ending_beside_a_rule(stopping, method, cutscores, reason):
    bank, estimation = varied_bank(5, models=MIXED, D=1.702), {"method": method}
    events = check_design(bank=bank, cutscores=cutscores, stopping=stopping, estimation=estimation)
    assert reason in [event.reason for event in of_type(events, "Classified")]


def test_an_adaptive_test_without_cutscores():
    stopping = {"method": "precision", "se": 0.5, "max_items": LENGTH}
    check_design(bank=varied_bank(6), cutscores=[], stopping=stopping)


@pytest.mark.parametrize("at", ["cutscore", "estimate"])
@pytest.mark.parametrize("method", ["ml", "map"])
def test_exact_ties_go_to_the_earlier_item(method, at):
    bank, rules = varied_bank(7, models=["Rasch"]), {"selection": {"at": at}, "stopping": SPRT}
    check_design(bank=bank, cutscores=[0.25], estimation={"method": method}, **rules)


@pytest.mark.parametrize("method", ["map", "eap"])
def test_another_prior_range_and_start(method):
    prior = {"mean": -0.4, "sd": 0.6}
    estimation = {"method": method, "range": [-1.3, 2.45], "prior": prior, "start": 1.01}
    check_design((-4, 0, 5), bank=varied_bank(8), estimation=estimation, stopping=ACI)


@pytest.mark.parametrize("slope", [(0.3, 1), (1, 3), (6, 10)], ids=str)
@pytest.mark.parametrize("method", ["ml", "map", "eap", "wle", "mue"])
def test_any_pattern_gets_the_global_optimum_within_1e_4(method, slope):
    """Coin-toss answers fit the model badly, which is what makes several peaks."""
    random = np.random.RandomState(9)
    bank = varied_bank(9, models=("2PL", "3PL", "3PL"), slope=slope)
    design = make_design(bank=bank, estimation={"method": method})
    for length in [2, 3, 4, 5, 8, 13, 40] * 2:
        answers = [(item, random.randint(2)) for item in random.permutation(40)[:length]]
        found = score(design, {design.bank.ids[item]: x for item, x in answers})
        examinee = Examinee(design, answers)
        theta, se, _ = examinee.estimate()
        if method == "ml" and abs(found.theta - theta) > 1e-4:  # flat to the last bits
            heights = examinee.log_likelihood(np.array([found.theta, theta]))
            assert found.at_bound and heights[0] == approx(heights[1], rel=1e-11)
        else:
            assert (found.theta, found.se) == (approx(theta, abs=1e-4), approx(se, rel=1e-3))


def test_eap_survives_a_likelihood_too_small_for_a_float():
    bank = varied_bank(10, n=300, models=["2PL"], slope=(4, 6))
    design = make_design(bank=bank, estimation={"method": "eap"})
    answers = [(item, int(design.bank.b[item, 0] > 0)) for item in range(300)]  # all backwards
    found = score(design, {design.bank.ids[item]: x for item, x in answers})
    assert found[:2] == approx(Examinee(design, answers).estimate()[:2], abs=1e-5)
