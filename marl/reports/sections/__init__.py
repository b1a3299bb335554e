"""The sections of a report that apply to any environment."""
