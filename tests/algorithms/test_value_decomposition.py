"""VDN and QMIX. `lookup_networks` holds the Q-values behind the expected numbers."""

import pytest
from games import TwoStepGame, assert_learns
from lookup_networks import compute_lookup_loss


def test_joint_loss_of_mean_mixer_with_anchor():
    # The joint error is 0.5 + 0.5 * 6 - 2.5 = 1, and each agent's error is 1.
    assert compute_lookup_loss(algo="vdn", anchor=2)[1] == pytest.approx(0.5 + 2 * 0.5)


def test_joint_loss_of_sum_mixer():
    # The joint error is 0.5 + 0.5 * 12 - 5 = 1.5.
    assert compute_lookup_loss(algo="vdn", anchor=0, mixer="vdn-sum")[1] == pytest.approx(1.0)


def test_joint_target_excludes_agent_that_has_left():
    errors, _ = compute_lookup_loss(algo="vdn", anchor=0, mixer="vdn-sum", next_active=[True, False])
    assert errors == [abs(0.5 + 0.5 * 4 - 5)] * 2


# VDN's errors have to stay in the quadratic part of the Huber loss, beyond which its best fit is not unique.
# Each seed is one whose untrained policy takes the other branch.
@pytest.mark.parametrize(
    ("algo", "settings", "expected_return"), [("qmix", {"seed": 2}, 8), ("vdn", {"seed": 0, "reward_scale": 0.25}, 7)]
)
def test_qmix_solves_two_step_game_and_vdn_takes_safe_branch(algo, settings, expected_return):
    # As in the paper: the mean reward alone, under uniform exploration.
    schedule = {"anchor": 0, "gap": 0, "damping": 0, "epsilon_end": 1, "discount": 0.99, "updates_per_step": 2}
    assert_learns(TwoStepGame, expected_return / 2, algo=algo, episodes=250, **schedule, **settings)
