"""What stops a command."""


class UsageError(Exception):
    """Something that the user gave is wrong. The text names the cause and the place."""


class NodeFailed(Exception):
    """A supervised node stopped."""


def printable(text: object) -> str:
    """Text from outside, with what a terminal would act on spelt out."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in str(text))


def shortened(text: object, most: int = 200) -> str:
    """Text from outside, cut to a length that suits an error's one line."""
    whole = str(text)
    return whole if len(whole) <= most else f"{whole[:most]}..."
