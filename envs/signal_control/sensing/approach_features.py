"""The features that `approaches` adds to each movement: its geometry, and what its sensors measured earlier."""

import numpy as np

from marl_traffic.envs.signal_control.sensing.lane_mapping import LaneMapping
from marl_traffic.envs.signal_control.sensing.traffic import Traffic
from marl_traffic.envs.signal_control.timing.plan import RED
from marl_traffic.envs.signal_control.topology import Topology

GEOMETRY_FEATURES = ("speed limit", "turn speed", "path length", "waits inside", "upstream gap", "downstream gap")
COUNT_HISTORY_ENDS_S = np.array([5, 10, 15, 20, 25, 30, 40, 60])
"""The bins of past stop-line counts. They span the travel time between neighbouring signals."""
LINEAR_LIMIT = 2

# Each divisor brings a typical value near 1.
_SPEED_SCALE = 14
_PATH_SCALE_M = 25
_GAP_SCALE_M = 150
_RED_SCALE_S = 60
_COUNT_SCALE = 3


def compress_features(features: np.ndarray) -> np.ndarray:
    """Return `features` with a logarithmic scale above `LINEAR_LIMIT`, which keeps long queues in a trained range."""
    if features.max() <= LINEAR_LIMIT:
        return features
    return np.minimum(features, LINEAR_LIMIT) + np.log1p(np.maximum(features - LINEAR_LIMIT, 0))


def compute_geometry_features(topology: Topology, mapping: LaneMapping) -> np.ndarray:
    """Return [agent, movement, feature] with the columns `GEOMETRY_FEATURES`."""
    upstream_m, downstream_m = np.full((2, *mapping.shape), np.inf)
    for link in topology.road_links:
        upstream_m[link.end, link.arriving] = np.minimum(upstream_m[link.end, link.arriving], link.length_m)
        downstream_m[link.start, link.leaving] = np.minimum(downstream_m[link.start, link.leaving], link.length_m)
    lanes = topology.network.lanes
    speeds, turn_speeds = np.zeros((2, mapping.size))
    for index, movement in mapping.movements.items():
        if not movement.is_crossing:
            source, target, via = movement.connections[0]
            speeds[index], turn_speeds[index] = lanes[source].speed, lanes[via or target].speed
    lane_lengths_m = np.array([0, *(lane.length_m for lane in lanes.values())])
    path_lengths_m = mapping.inside.sum_by_movement(lane_lengths_m, mapping.shape) / np.maximum(topology.lane_counts, 1)
    columns = [
        speeds.reshape(mapping.shape) / _SPEED_SCALE,
        turn_speeds.reshape(mapping.shape) / _SPEED_SCALE,
        path_lengths_m / _PATH_SCALE_M,
        mapping.has_internal_stop,
        np.exp(-upstream_m / _GAP_SCALE_M),
        np.exp(-downstream_m / _GAP_SCALE_M),
    ]
    return np.stack(columns, axis=-1, dtype=np.float32)


class HistoryFeatures:
    """Computes the columns `FEATURES`, [agent, movement, feature]. Call it once per decision of one episode.

    Args:
        traffic: The episode's first state.
    """

    FEATURES = ("red time", "moving inside", *(f"passed up to {end_s} s ago" for end_s in COUNT_HISTORY_ENDS_S))

    def __init__(self, traffic: Traffic) -> None:
        shape, interval_s = traffic.lane_mapping.shape, traffic.layout.interval_ms / 1000
        self._last_green_s = np.zeros(shape)
        # [bin, decision] The fraction of each past decision interval that lies in each bin.
        ages_s = np.arange(np.ceil(COUNT_HISTORY_ENDS_S[-1] / interval_s)) * interval_s
        cumulative = np.clip((COUNT_HISTORY_ENDS_S[:, None] - ages_s) / interval_s, 0, 1)
        self._bin_weights = np.diff(cumulative, axis=0, prepend=0)
        self._past_counts = np.zeros((*shape, len(ages_s)))

    def __call__(self, traffic: Traffic) -> np.ndarray:
        features = np.zeros((*traffic.lane_mapping.shape, len(self.FEATURES)), np.float32)
        self._last_green_s[traffic.levels > RED] = traffic.time_s
        features[..., 0] = (traffic.time_s - self._last_green_s) / _RED_SCALE_S
        if traffic.config.sensing == "loops":
            self._past_counts = np.concatenate([traffic.passed[..., None], self._past_counts[..., :-1]], axis=-1)
            features[..., -len(COUNT_HISTORY_ENDS_S) :] = self._past_counts @ self._bin_weights.T / _COUNT_SCALE
        else:
            features[..., 1] = traffic.sum_inside_junction(~traffic.vehicles.queued) / _COUNT_SCALE
        return features
