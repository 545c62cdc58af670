"""What the library raises."""


class ModelError(ValueError):
    """A model is wrongly declared, or one of its functions failed or returned something unfit."""


class Refused(ValueError):
    """A message was not taken and the estimator is unchanged. `reason` is a word to count by."""

    def __init__(self, reason: str, detail: str) -> None:
        super().__init__(reason, detail)
        self.reason = reason

    def __str__(self) -> str:
        return str(self.args[1])
