from enum import IntEnum


class Status(IntEnum):
    """The driver's `CUresult`, without `CUDA_ERROR_`."""

    INVALID_VALUE = 1
    OUT_OF_MEMORY = 2
    INVALID_PTX = 218
    INVALID_HANDLE = 400
    NOT_FOUND = 500
    ASSERT = 710
    LAUNCH_FAILED = 719
    NOT_SUPPORTED = 801
    UNKNOWN = 999


class DriverError(Exception):
    def __init__(self, status: Status, words: str) -> None:
        super().__init__(words)
        self.status = status


class Lack(DriverError):
    """A real GPU would have done it. The words say what the virtual one lacks."""

    def __init__(self, words: str) -> None:
        super().__init__(Status.NOT_SUPPORTED, words)
