"""The filter as a consumer of messages, on sockets or offline."""
