"""TensorBoard files and, on request, a W&B run. Both are copies of what the run directory records."""

import contextlib
from collections.abc import Mapping
from typing import Any

from marl_traffic.config import Config, format_label
from marl_traffic.evaluation.results import Evaluation
from marl_traffic.training.dashboards.curves import compute_curve_points
from marl_traffic.training.dashboards.wandb_run import PlannedExit, WandbRun, WandbTarget
from marl_traffic.training.run_directory import TENSORBOARD_DIRECTORY, RunDirectory, get_diagnostics_row
from marl_traffic.training.session import NoteCallback


class Dashboards:
    """Sends the results of one run to TensorBoard, and to W&B if `wandb_target` is set."""

    def __init__(
        self, directory: RunDirectory, config: Config, wandb_target: WandbTarget | None, on_note: NoteCallback
    ) -> None:
        self._directory = directory
        self._label = format_label(config)
        self._summary_writer: Any = None
        self._wandb_run = WandbRun(wandb_target, directory, config, on_note) if wandb_target else None

    def log_result(self, result: Mapping[str, Any]) -> None:
        """Log what one `Algorithm.train()` returned. The run directory must have logged it already."""
        episode_count = result["episodes_done"]
        validation_rows = [{**row, "episode": episode_count} for row in result.get("validation", ())]
        points = compute_curve_points(result["episodes"], validation_rows, [get_diagnostics_row(result)])
        if self._summary_writer is None:
            from tensorboardX import SummaryWriter

            # `purge_step` hides what an interrupted attempt wrote after its last checkpoint.
            log_directory = self._directory.path / TENSORBOARD_DIRECTORY
            self._summary_writer = SummaryWriter(str(log_directory), purge_step=min(points), flush_secs=5)
            # The indentation makes it a code block, in which TensorBoard interprets no Markdown.
            self._summary_writer.add_text("label", f"    {self._label}", min(points))
        for episode, values in points.items():
            for name, value in values.items():
                self._summary_writer.add_scalar(name, value, episode)
        if self._wandb_run:
            self._wandb_run.log_points(points)

    def log_evaluation(self, evaluation: Evaluation[Any]) -> None:
        """Log the comparison with the baselines. The run's policy is the first controller."""
        if self._wandb_run:
            self._wandb_run.log_evaluation(evaluation)

    def log_planned_exit(self, reason: PlannedExit) -> None:
        """Record that the run ends before it has finished, and that this is no failure."""
        if self._wandb_run:
            self._wandb_run.planned_exit = reason

    def flush(self) -> None:
        """Write the pending TensorBoard events to disk."""
        if self._summary_writer:
            self._summary_writer.flush()

    def close(self) -> None:
        if self._summary_writer:
            with contextlib.suppress(OSError):
                self._summary_writer.close()
        if self._wandb_run:
            self._wandb_run.close()
