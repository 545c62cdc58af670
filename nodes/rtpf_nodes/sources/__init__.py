"""Outside programs and their logs, as sources of the ordinary topics."""
