"""The one error that is the user's to fix."""


class InputError(ValueError):
    """Bad input. The message is one sentence with the cause and what to do, and holds no patient identifier."""


class PatientUnsureError(InputError):
    """The tags do not show that the scans are of one patient. The cause stands before the semicolon."""


class UltrasoundOnlyError(InputError):
    """Only an ultrasound may be like this. The cause stands before the semicolon."""


class DivergedError(InputError):
    """Training met a number that is not finite, and stopped."""
