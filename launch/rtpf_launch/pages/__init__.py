"""Pages for a browser: the live one, reports, and the figures of studies."""
