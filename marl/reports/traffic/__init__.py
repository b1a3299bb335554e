"""The tables, figures, maps and replays that are specific to traffic signal control."""
