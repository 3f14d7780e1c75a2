"""Progress bars on standard error."""

from collections.abc import Callable
from typing import Self

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeRemainingColumn


class ProgressBars:
    def __init__(self) -> None:
        self._progress = Progress(
            TextColumn("{task.description}"),
            BarColumn(),
            TaskProgressColumn(),
            TextColumn("{task.fields[count]}"),
            TimeRemainingColumn(),
            console=Console(stderr=True, emoji=False),
            redirect_stdout=False,
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        if self._progress.live.is_started:
            self._progress.stop()

    def add_bar(self, label: str, unit: str = "") -> Callable[..., bool]:
        """Return a callback for the fraction done and a count of `unit`. Its first call shows the bar."""
        task_id = self._progress.add_task(label, total=1.0, count="", visible=False)

        def update_bar(fraction: float, count: int = 0) -> bool:
            count_text = f"{count:,} {unit}" if count else ""
            self._progress.update(task_id, completed=fraction, count=count_text, visible=True)
            self._progress.start()
            return True

        return update_bar
