"""Errors that are the input's fault. Raising one changes nothing."""


class CutscoreError(ValueError):
    """Bad input. The message names the cause and the place."""


class ConflictError(CutscoreError):
    """A well-formed command that contradicts what the session has already recorded."""
