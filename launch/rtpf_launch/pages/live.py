"""The live page: a Bokeh server for what a `Watcher` hears."""

import logging
import math
import socket
import time
from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from typing import Any

from rtpf_launch.pages import plots, texts
from rtpf_launch.pages.panels import Panels, layout_of
from rtpf_launch.pages.sources import Sources
from rtpf_launch.pages.watcher import Watcher

_PAUSE = 0.25  # s between a page's drawing one update and its being sent the next, at least
_LONGEST_PAUSE = 3.0
_LOOK = 50  # ms between looks at whether a page is due an update
_LINGER = 10_000  # ms for which a page that has closed is kept
# Bokeh paints on a frame, and a browser has none for a hidden tab.
_ANSWER = "requestAnimationFrame(() => requestAnimationFrame(() => { drawn.tags = sent.tags }))"


@contextmanager
def served(watcher: Watcher, listening: socket.socket) -> Iterator[None]:
    """On the running event loop. A page from anywhere else cannot connect."""
    from bokeh.server.tornado import BokehTornado
    from tornado.httpserver import HTTPServer
    from tornado.ioloop import IOLoop

    logging.getLogger("bokeh.server.views.ws").setLevel(logging.ERROR)  # it warns as tabs close
    port = listening.getsockname()[1]
    application = BokehTornado(
        lambda document: Page(watcher, document),
        extra_websocket_origins=[f"127.0.0.1:{port}", f"localhost:{port}"],
        check_unused_sessions_milliseconds=_LINGER // 5,
        unused_session_lifetime_milliseconds=_LINGER,
    )
    server = HTTPServer(application)
    listening.setblocking(False)
    server.add_socket(listening)
    application.initialize(IOLoop.current())
    application.start()
    try:
        yield
    finally:
        application.stop()
        server.stop()


class Page:
    """One tab of a browser.

    It is sent nothing until it has drawn the last update and rested twice as long. So a slow
    browser queues nothing, and leaves time for the nodes.
    """

    def __init__(self, watcher: Watcher, document: Any) -> None:
        self._watcher, self._document, self._run = watcher, document, watcher.run
        self._layout: Hashable = None
        self._latest: tuple[object, float] = None, 0.0
        self._own, self._sources = Sources(), Sources()
        self._choice = plots.models.Select(title="Vehicle", visible=False, width=220)
        top = [self._own.text(self._headline), self._choice, self._own.text(self._nodes)]
        self._top = plots.models.Row(children=top, sizing_mode="stretch_width", margin=12)
        self._body = plots.column([plots.block()])
        self._body.margin = 12
        self._sent, self._due = time.monotonic(), math.inf
        marks = {"sent": self._top, "drawn": self._choice}
        self._top.js_on_change("tags", plots.models.CustomJS(args=marks, code=_ANSWER))
        self._choice.on_change("tags", lambda name, old, new: self._drawn())
        self._own.refresh()
        document.title, document.template = "rtpf", plots.TEMPLATE
        document.add_root(self._top)
        document.add_root(self._body)
        document.on_event("document_ready", lambda event: self._refresh())
        document.add_periodic_callback(self._look, _LOOK)
        document.on_session_destroyed(lambda context: watcher.choose(self, None))

    def _drawn(self) -> None:
        now = time.monotonic()
        self._due = now + min(max(2 * (now - self._sent), _PAUSE), _LONGEST_PAUSE)

    def _look(self) -> None:
        if time.monotonic() > self._due:
            self._refresh()

    def _headline(self) -> str:
        story = self._run.stories.get(self._choice.value or "")
        title = plots.element("h1", f"rtpf  {self._run.scene.rig}")
        if not (story and story.latest):
            return title + plots.element("p", "No estimate yet.")
        if story.latest is not self._latest[0]:
            self._latest = story.latest, self._run.now
        return title + texts.headline(story, self._run.now - self._latest[1])

    def _nodes(self) -> str:
        waiting = f"No node has been heard at {', '.join(self._watcher.endpoints)}."
        return texts.nodes(self._run, live=True) or plots.element("p", waiting)

    def _refresh(self) -> None:
        vehicle = self._vehicle()
        self._watcher.choose(self, vehicle)
        story = self._run.stories.get(vehicle)
        self._document.hold()
        try:
            if (layout := story and layout_of(story)) != self._layout:
                self._layout, self._sources = layout, Sources()
                parts = Panels(story, self._sources, live=True).parts if story else []
                self._sources.refresh()
                self._body.children = parts or [plots.block()]
            self._sources.refresh()
            self._own.refresh()
            self._sent, self._due = time.monotonic(), math.inf
            self._top.tags = [self._sent]
        finally:
            self._document.unhold()

    def _vehicle(self) -> str:
        """One that has left the roster stays while it is chosen."""
        choice, roster = self._choice, self._run.roster()
        own = self._run.stories.get("")
        names = sorted({*roster, *filter(None, [choice.value])}, key=lambda v: (len(v), v))
        options = [
            (name, f"{name} ({texts.HEALTH.get(roster[name])})" if roster.get(name) else name)
            for name in names
        ]
        options = [("", "(no vehicle)")] * bool(own and own.latest) + options
        if options != choice.options:
            choice.update(options=options, visible=bool(names))
        if options and choice.value not in dict(options):
            choice.value = options[0][0]
        return str(choice.value or "")
