"""Progress bars for long commands."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache

from rich.progress import Progress, TaskID


@contextmanager
def progress_bars() -> Iterator[Callable[[str, float], None]]:
    """Yield a function of a stage's name and the share of it that is done. Each stage gets a bar."""
    with Progress(refresh_per_second=2) as progress:

        @cache
        def bar(stage: str) -> TaskID:
            return progress.add_task(stage, total=1)

        yield lambda stage, share: progress.update(bar(stage), completed=share)
