"""What every page is drawn with. Text that is given here is shown as it is, never as markup."""

import itertools
import os
from collections.abc import Iterable, Sequence
from html import escape
from pathlib import Path
from typing import Any, TypeAlias

from rtpf_nodes.errors import UsageError, extra, printable

extra("bokeh", "view")

from bokeh import models as models  # noqa: E402
from bokeh import plotting, resources  # noqa: E402
from bokeh.embed import file_html  # noqa: E402

Plot: TypeAlias = Any
Part: TypeAlias = Any
"""A plot, or anything else that can stand on a page."""

# Okabe and Ito's colours, which the colour-blind can tell apart.
BLUE, ORANGE, GREEN, RED, PURPLE, SKY, YELLOW = PALETTE = (
    "#0072b2", "#e69f00", "#009e73", "#d55e00", "#cc79a7", "#56b4e9", "#f0e442",
)  # fmt: skip
BLACK, GREY = "#222222", "#888888"

_STYLE = f"""
:host {{ font: 13px system-ui, sans-serif; color: {BLACK} }}
.bk-clearfix {{ width: 100%; overflow-wrap: anywhere }}
h1 {{ font-size: 20px; margin: 0 }} h2 {{ font-size: 15px; margin: 8px 0 0 }} p {{ margin: 0 }}
table {{ border-collapse: collapse }}
th, td {{ text-align: left; vertical-align: top; padding: 2px 16px 2px 0 }}
th {{ color: {GREY}; font-weight: normal; border-bottom: 1px solid #ddd }}
.good {{ color: {GREEN} }} .doubtful {{ color: {ORANGE} }} .bad {{ color: {RED} }}
.good, .doubtful, .bad {{ font-weight: 600 }}
"""

# BokehJS asks for the computed style of every stroke and label, in case CSS overrides it. None
# does here, and the asking would be a third of a page's work.
TEMPLATE = """{% block postamble %}<script>
Bokeh.require("core/visuals/visual").VisualProperties.prototype._get_css_value = () => ""
</script>{% endblock %}"""


class Toned(str):
    """Text with a colour: its `tone` is "good", "doubtful" or "bad"."""

    tone: str

    def __new__(cls, text: str, tone: str) -> "Toned":
        self = super().__new__(cls, text)
        self.tone = tone
        return self


def plot(title: str, x: str = "", y: str = "", height: int = 220, **options: Any) -> Plot:
    """Empty axes with those labels. The `options` are those of Bokeh's `figure`."""
    tools = {"tools": "pan,box_zoom,reset,save", "toolbar_location": "above"}
    made = plotting.figure(height=height, sizing_mode="stretch_width", **tools | options)
    made.title = models.Title(text=label(title), text_font_size="12px")
    made.xaxis.axis_label, made.yaxis.axis_label = (
        label(each) if each else None for each in (x, y)
    )
    made.axis.axis_label_text_font_style = "normal"
    made.toolbar.update(logo=None, autohide=True)
    made.grid.grid_line_alpha = 0.5
    return made


def label(text: str) -> Any:
    return models.PlainText(text=printable(text))  # in a plain string, Bokeh would look for TeX


def legend(on: Plot, renderers: Iterable[tuple[str, Any]], columns: int = 5) -> None:
    """Name what is drawn, below the axes. A click on a name hides its curve."""
    items = [
        models.LegendItem(label={"value": printable(name)}, renderers=[each])
        for name, each in renderers
    ]
    key = models.Legend(items=items, ncols=columns, click_policy="hide", location="left")
    key.update(orientation="horizontal", border_line_color=None, padding=0, margin=2)
    key.update(label_text_font_size="11px", glyph_height=12, label_height=12)
    on.add_layout(key, "below")


def colours() -> Iterable[str]:
    return itertools.cycle(PALETTE)


def element(tag: str, text: str) -> str:
    """HTML for a heading, a paragraph or a cell."""
    tone = f' class="{text.tone}"' if isinstance(text, Toned) else ""
    return f"<{tag}{tone}>{escape(printable(text))}</{tag}>"


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    """HTML for a table."""
    lines = [("th", header), *(("td", row) for row in rows)]
    cells = ("".join(element(tag, cell) for cell in line) for tag, line in lines)
    return "<table>" + "".join(f"<tr>{each}</tr>" for each in cells) + "</table>"


def block(*html: str) -> Part:
    """A part of a page, from what `element` and `table` give."""
    look = {"stylesheets": [_STYLE], "sizing_mode": "stretch_width"}
    return models.Div(text="".join(html), disable_math=True, **look)


def column(parts: Iterable[Part]) -> Part:
    return models.Column(children=list(parts), sizing_mode="stretch_width")


def grid(parts: Sequence[Part], columns: int = 3) -> Part:
    cells = [(part, *divmod(index, columns)) for index, part in enumerate(parts)]
    even = ["minmax(0, 1fr)"] * columns
    return models.GridBox(children=cells, cols=even, sizing_mode="stretch_width")


def check_path(path: Path, *others: Path | None) -> None:
    """Refuse now what would fail after the work, or replace one of the command's other files."""
    if path.suffix.lower() not in (".html", ".htm"):
        raise UsageError(f"{path}: the page is HTML, so its name must end in .html")
    real = Path(os.path.realpath(path))
    try:
        existed = real.exists()
        for other in filter(None, others):
            same = existed and other.exists() and real.samefile(other)
            if same or os.path.realpath(other) == str(real):
                raise UsageError(f"{path} would overwrite {other}")
        if existed and not real.is_file():
            raise UsageError(f"cannot write {path}: it is not a file")
        real.open("a").close()
        if not existed:
            real.unlink()
    except OSError as error:
        raise UsageError(f"cannot write {path}: {error.strerror}") from None


def save(path: Path, title: str, parts: Iterable[Part]) -> None:
    """Write one HTML file that needs nothing else."""
    page = column([block(element("h1", title)), *parts])
    page.margin = 12
    inline = resources.Resources("inline", log_level="warn")
    html = file_html(page, inline, printable(title), template=TEMPLATE)
    try:
        path.write_text(html, encoding="utf-8")
    except OSError as error:
        raise UsageError(f"cannot write {path}: {error.strerror or error}") from None
