"""Tables, notes and the progress bar. Results go to standard output, and everything else to standard error."""

import contextlib
import os
import sys
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from typing import Any

from rich import box
from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn, TimeRemainingColumn
from rich.table import Table

_CLEAR_LINE = "\r\x1b[K"
_REDIRECTED_WIDTH = 400  # avoids wrapping in a file or a pipe


def print_table(headers: Sequence[str], rows: Iterable[Sequence[str]], text_columns: Collection[int] = (0,)) -> None:
    """Print a table. The columns with an index in `text_columns` are left-aligned and may wrap."""
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True)
    for index, header in enumerate(headers):
        is_text = index in text_columns
        table.add_column(header, justify="left" if is_text else "right", overflow="fold", no_wrap=not is_text)
    for row in rows:
        table.add_row(*row)
    _create_console(width=None if sys.stdout.isatty() else _REDIRECTED_WIDTH).print(table)


def print_note(note: str) -> None:
    """Print to standard error. On a terminal the note replaces any progress bar, which is redrawn below it."""
    print(_CLEAR_LINE + note if sys.stderr.isatty() else note, file=sys.stderr)


def print_notes(notes: Iterable[str]) -> None:
    """Call `print_note` for each of `notes`."""
    for note in notes:
        print_note(note)


def show_progress() -> contextlib.AbstractContextManager[Callable[[float, str], None]]:
    """Provide a progress callback that draws a bar on a terminal, and elsewhere prints a line per new description."""
    if _create_console(stderr=True).is_terminal:
        return _open_progress_bar()
    printed_descriptions: set[str] = set()

    def print_progress(fraction: float, description: str) -> None:
        if description not in printed_descriptions:
            printed_descriptions.add(description)
            print(f"{fraction:4.0%} {description}", file=sys.stderr)

    return contextlib.nullcontext(print_progress)


@contextlib.contextmanager
def _open_progress_bar() -> Iterator[Callable[[float, str], None]]:
    columns = BarColumn(), TimeRemainingColumn(), TextColumn("left  {task.description}", markup=False)
    # Without automatic refresh or stream redirection, breakpoints keep working. The duplicated descriptor still
    # reaches the terminal while standard error is redirected to capture SUMO's messages.
    with (
        os.fdopen(os.dup(2), "w") as terminal,
        Progress(
            *columns,
            console=_create_console(file=terminal),
            transient=True,
            auto_refresh=False,
            redirect_stdout=False,
            redirect_stderr=False,
        ) as bar,
    ):
        task = bar.add_task("loading", total=1)

        def update_bar(fraction: float, description: str) -> None:
            if fraction < bar.tasks[0].completed or not fraction:  # a new phase needs a new time estimate
                bar.reset(task)
            bar.update(task, completed=fraction, description=description, refresh=True)

        yield update_bar


def _create_console(**options: Any) -> Console:
    """Disable markup, since ids and paths are the user's text."""
    return Console(markup=False, emoji=False, highlight=False, **options)
