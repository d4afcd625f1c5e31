"""What schedc raises."""


class Error(RuntimeError):
    """A refused input, or a failure among running ranks.

    `code` is one of the command's error codes, such as "deadlock" or "runtime".
    """

    def __init__(self, code: str, message: str) -> None:
        super().__init__(code, message)
        self.code = code
        self.message = message

    def __str__(self) -> str:
        return self.message
