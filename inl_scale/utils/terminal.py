"""The console for progress, on standard error so that results on standard output stay clean."""

from rich.console import Console

console = Console(stderr=True, markup=False, highlight=False, soft_wrap=True)
