"""The schedules and the ancestry that population-based training has produced."""

from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from pandas import DataFrame

from marl_traffic.reports.sections.section import Part
from marl_traffic.reports.style import BASELINE_COLOUR, SERIES_COLOURS, create_panels
from marl_traffic.sweeps.record import Configuration, SweepRecord, format_settings


def build_population_parts(record: SweepRecord) -> list[Part]:
    """Return a table and a figure of the schedule of each configuration's first trial, best first."""
    members = [member for member in record.rank_configurations() if member.trials[0].schedule]
    if not members:
        return []
    rows = [
        [f"{member.number:03}", str(entry.from_episode), f"{entry.configuration:03}", format_settings(entry.values)]
        for member in members
        for entry in member.trials[0].schedule
    ]
    table = DataFrame(rows, columns=["Configuration", "After episodes", "Trained by", "Settings"])
    table_caption = (
        "Best first. A later row starts where a configuration copied those weights and mutated the settings."
    )
    figure_caption = "The settings of each final member, up to just after the last change. The best is highlighted."
    return [Part("Ancestry", table_caption, table), Part("Schedules", figure_caption, _plot_schedules(record, members))]


def _plot_schedules(record: SweepRecord, members: list[Configuration]) -> Figure:
    domains = record.spec.sampled_domains
    schedules = [member.trials[0].schedule for member in members]
    # The record does not hold a calibrated episode count, so the lines end a little after the last change.
    end_episode = 1.25 * max(max(schedule[-1].from_episode for schedule in schedules), 1)
    figure, panels = create_panels(len(domains))
    for axes, (key, domain) in zip(panels, domains.items(), strict=True):
        for index, schedule in reversed(list(enumerate(schedules))):
            episodes, values = [entry.from_episode for entry in schedule], [entry.values[key] for entry in schedule]
            colour, width = (SERIES_COLOURS[0], 2.5) if index == 0 else (BASELINE_COLOUR, 0.8)
            axes.step([*episodes, end_episode], [*values, values[-1]], where="post", color=colour, linewidth=width)
        axes.set(title=key, xlabel="Episode")
        axes.xaxis.set_major_locator(MaxNLocator(5, integer=True))
        if domain.loguniform:
            axes.set_yscale("log")
            axes.yaxis.set(major_formatter="{x:.2g}", minor_formatter="")
            axes.set_yticks(domain.loguniform)
    return figure
