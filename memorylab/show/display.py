"""Text and pictures as one result: a command writes them, and a notebook shows them."""

import base64
import html
import io
from collections.abc import Mapping
from os import PathLike
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure

from memorylab.settings import config
from memorylab.show import canvas
from memorylab.training import storage


class Display(dict[str, Any]):
    """The dict holds what `--json` prints.

    text:     what the command prints.
    figures:  matplotlib figures, by the stem of their file's name.
    data:     the content of other files, by name.
    """

    def __init__(
        self,
        text: str = "",
        figures: Mapping[str, Figure] = {},
        data: Mapping[str, bytes] = {},
        /,
        **values: Any,
    ) -> None:
        super().__init__(values)
        self.text, self.figures, self.data = text, dict(figures), dict(data)

    def save(self, folder: str | PathLike[str], format: str = "png") -> list[Path]:
        """Write every file into a folder. Figures may be "png", "svg" or "pdf"."""
        place, format = Path(folder).expanduser(), config.checked_format(format)
        files = [storage.write(place / name, content) for name, content in self.data.items()]
        for stem, figure in self.figures.items():
            files.append(canvas.save(figure, place / f"{stem}.{format}"))
        self["files"] = [str(file) for file in files]
        return files

    def __str__(self) -> str:
        return self.text or f"<{', '.join([*self.figures, *self.data])}>"

    def _repr_pretty_(self, printer: Any, cycle: bool) -> None:
        printer.text(str(self))

    def _repr_html_(self) -> str:
        images = [(name, "gif", gif) for name, gif in self.data.items() if name.endswith(".gif")]
        for name, figure in self.figures.items():
            canvas.draw(figure, "png", drawn := io.BytesIO())
            images.append((name, "png", drawn.getvalue()))
        parts = [f"<pre>{html.escape(self.text)}</pre>"] * bool(self.text)
        for name, kind, content in images:
            source = f"data:image/{kind};base64,{base64.b64encode(content).decode()}"
            parts.append(f'<img alt="{html.escape(name)}" style="max-width:100%" src="{source}">')
        return "\n".join(parts)


def columns(lines: list[list[str]]) -> str:
    """A table, as text."""
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    return "\n".join("  ".join(map(str.ljust, line, widths)).rstrip() for line in lines)
