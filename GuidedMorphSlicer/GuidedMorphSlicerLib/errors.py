"""How a job can end without a result, besides the engine's `InputError`."""


class WorkerError(RuntimeError):
    """The worker failed through no fault of the input. The message is one sentence that says what to do."""

    def __init__(self, sentence: str, details: str = "") -> None:
        super().__init__(sentence)
        self.details = details  # a traceback or the worker's last output, for a bug report


class Cancelled(Exception):
    """The job was stopped, and added nothing to the scene."""
