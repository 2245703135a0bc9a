"""The exceptions that iree-graft raises. Each is named after whose mistake it is."""


class GraftError(Exception):
    """Base of them all. The command line prints the message and exits with 1."""


class UsageError(GraftError):
    """A flag, option or file name cannot be used."""


class CompileError(GraftError):
    """IREE refused the program. The message holds its diagnostics."""


class RuleError(GraftError):
    """A rule or pass failed to load, raised, or would have broken the IR."""


class KernelError(GraftError):
    """A kernel uses something that the language or the target does not have."""


class SignatureError(GraftError, TypeError):
    """Arguments do not fit the signature of a kernel or of a compiled function."""


class DeviceError(GraftError):
    """A module cannot be loaded on a device, or failed while it ran."""


class VerifyError(GraftError, AssertionError):
    """A rule changes what a program computes, or could not be checked. `result` has the details."""

    def __init__(self, result: object) -> None:
        super().__init__(str(result))
        self.result = result
