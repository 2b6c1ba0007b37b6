"""What the commands share: how they start, print and end."""

import io
import json
import os
import re
import shlex
import sys
import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, nullcontext
from functools import wraps
from pathlib import Path
from typing import TYPE_CHECKING, Any

import typer

from edt_augment._support.errors import EdtError, EdtWarning
from edt_augment._support.locations import user_path
from edt_augment._support.progress import Progress
from edt_augment.reports.wording import printable

if TYPE_CHECKING:
    from rich.console import Console


def as_main(command: Callable[..., None]) -> Callable[..., None]:
    """A console script for a function with typer annotations. It takes a list in place of `sys.argv`."""

    @wraps(command)
    def guarded(**options: Any) -> None:
        try:
            # A command prints its notes with its result.
            with warnings.catch_warnings(action="ignore", category=EdtWarning):
                command(**{key: user_path(it) if isinstance(it, Path) else it for key, it in options.items()})
        except EdtError as error:
            _end(f"Error: {error}", 1)
        except BrokenPipeError:
            raise
        except OSError as error:
            place = f" ({error.filename})" if error.filename else ""
            _end(f"Error: {error.strerror or error}{place}. No file was left half written.", 1)
        except MemoryError:
            _end("Error: Out of memory. Use fewer or smaller images.", 1)
        except KeyboardInterrupt:
            _end("Interrupted. No file was left half written.", 130)

    def main(arguments: Iterable[object] | None = None) -> None:
        if isinstance(sys.stdout, io.TextIOWrapper):
            # A value in another script must not crash a terminal that cannot show it.
            sys.stdout.reconfigure(errors="backslashreplace")
        app = typer.Typer(
            add_completion=False,
            rich_markup_mode=None,
            pretty_exceptions_enable=False,
            context_settings={"help_option_names": ["-h", "--help"]},
        )
        app.command()(guarded)
        app(None if arguments is None else [str(argument) for argument in arguments])

    return main


def _end(message: str, status: int) -> None:
    print(printable(message), file=sys.stderr)
    raise typer.Exit(status)


def require_page(path: Path) -> None:
    if path.suffix.lower() not in (".html", ".htm"):
        raise EdtError(f"{path.name!r} is to be a page, so it must end in .html. For data, use --json.")


def require_data(path: Path, command: str) -> None:
    if path.suffix.lower() == ".edt":
        raise EdtError(f"{path.name} is an augmenter. Give the data first: {command} DATA AUGMENTER.")


def command_line(words: Iterable[object]) -> str:
    """Words as a command that can be printed as it is, and pasted into a shell."""
    return " ".join(_quoted(str(word)) for word in words)


def _quoted(word: str) -> str:
    # A no-break space or a joiner cannot steer a terminal, so it stays as it is.
    if re.sub(r"[^\S\0-\x9f\u2028\u2029]|[\u200c\u200d]", "", word).isprintable():
        return shlex.quote(word)
    escaped = (
        chr(byte) if byte < 128 and chr(byte).isalnum() else f"\\x{byte:02x}" for byte in os.fsencode(word)
    )
    return f"$'{''.join(escaped)}'"


def console(*, stderr: bool = False) -> "Console":
    """A rich console that never reads text as markup. Pass users' values through `printable`."""
    from rich.console import Console

    return Console(stderr=stderr, markup=False, emoji=False, highlight=False)


def print_lines(lines: Iterable[str]) -> None:
    print(*map(printable, lines), sep="\n")


def print_json(result: object) -> None:
    print(json.dumps(result, indent=2))


@contextmanager
def progress_bars() -> Iterator[Progress]:
    """Show progress on standard error: a bar per task on a terminal, and otherwise a line per task."""
    from rich import progress as bars

    terminal = console(stderr=True)
    columns = (
        bars.TextColumn("{task.description}", markup=False),
        bars.BarColumn(),
        bars.MofNCompleteColumn(),
        bars.TimeRemainingColumn(),
    )
    tasks: dict[str, bars.TaskID] = {}
    display = bars.Progress(*columns, console=terminal, transient=True, redirect_stdout=False)

    def report(task: str, done: int, total: int) -> None:
        if task not in tasks:
            tasks[task] = display.add_task(printable(task))
            if not terminal.is_terminal:
                print(printable(task), file=sys.stderr, flush=True)
        display.update(tasks[task], completed=done, total=total, visible=done < total)

    with display if terminal.is_terminal else nullcontext():
        yield report
