"""Two banks share a scale unless their common items have moved together."""

from dataclasses import replace

import numpy as np
import pytest
from pytest import approx

from cutscore.irt.linking import link_between
from tests.designs import make_design, varied_bank

BANK = make_design(bank=varied_bank(1, 150, ("3PL", "2PL", "GRM", "GPCM"))).bank


def moved(by, bank=BANK):
    return replace(bank, b=bank.b + np.reshape(by, (-1, 1)))


def noise(seed):
    return np.random.default_rng(seed).normal(0, 0.15, len(BANK))


@pytest.mark.parametrize("shift", [0.1, -0.5])
def test_a_common_shift_is_found(shift):
    link = link_between(BANK, moved(shift))
    assert link.shift_at(1) == approx(shift) and not link.is_shared([1])


def test_a_shift_is_found_through_the_noise_of_recalibration_and_in_few_items():
    assert not link_between(BANK, moved(0.2 + noise(1))).is_shared([0])
    assert not link_between(BANK, moved(0.5).only(BANK.ids[:3])).is_shared([0])


@pytest.mark.parametrize("slopes", [1, 1.3])
def test_a_stretch_moves_the_scale_except_at_its_centre(slopes):
    link = link_between(BANK, replace(BANK, b=1.3 * BANK.b, a=BANK.a / slopes))
    assert link.shift_at(1.5) == approx(0.45, abs=0.02)
    assert link.is_shared([0]) and not link.is_shared([1.5]) and not link.is_shared()


def test_guessing_that_was_dropped_without_recalibrating_moves_the_scale():
    bank = make_design(bank=varied_bank(1, 50, ("3PL",))).bank
    assert not link_between(bank, replace(bank, c=0 * bank.c)).is_shared([0])


@pytest.mark.parametrize("seed", range(5))
def test_recalibration_and_drift_one_way_leave_the_scale(seed):
    drift = -0.6 * (np.arange(len(BANK)) % 4 == 0)
    for by in (noise(seed), drift, drift + noise(seed)):
        assert link_between(BANK, moved(by)).is_shared([-1, 1])


def test_too_few_common_items_tell_nothing():
    for common in (0, 2):
        link = link_between(BANK.only(BANK.ids[:20]), moved(0.5).only(BANK.ids[20 - common :]))
        assert len(link.moves) == common and not link.is_known and link.is_shared()
