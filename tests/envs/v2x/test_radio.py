"""The radio model, without any application."""

import numpy as np
import pytest

from marl_traffic.envs.v2x.radio import DelayLine, RadioModel

NODE_IDS = [f"flow.{index}" for index in range(2000)]


@pytest.mark.parametrize("fraction", [0, 0.3, 1])
def test_equipment_depends_only_on_id_and_seed(fraction):
    radio = RadioModel(equipped_fraction=fraction)
    is_equipped = radio.is_equipped(NODE_IDS, seed=1)
    assert is_equipped.mean() == pytest.approx(fraction, abs=0.03)
    assert (radio.is_equipped(NODE_IDS[::-1], seed=1) == is_equipped[::-1]).all()
    assert (radio.is_equipped(NODE_IDS, seed=2) != is_equipped).any() == (0 < fraction < 1)


def test_delivery_requires_range_and_no_loss():
    distance_m = np.tile([100.0, 100.1], (2000, 1))
    is_delivered = RadioModel(range_m=100, packet_loss=0.25).draw_deliveries(np.random.default_rng(0), distance_m)
    assert is_delivered.mean(axis=0) == pytest.approx([0.75, 0], abs=0.03)


def test_ideal_radio_delivers_at_any_distance():
    assert RadioModel().is_ideal
    assert not RadioModel(latency_s=1).is_ideal
    assert RadioModel().draw_deliveries(np.random.default_rng(0), np.array([0, 1e9])).all()


def test_delay_line_repeats_the_first_packet_until_the_delay_has_passed():
    line, received = DelayLine(delay_periods=2), []
    for packet in range(6):
        line.send(packet)
        received.append(line.receive())
    assert received == [0, 0, 0, 1, 2, 3]
