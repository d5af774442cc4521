class ExpressionError(ValueError):
    """The expression is not valid, or has no value for this input."""


class TypeMismatch(ExpressionError):
    def __init__(self, function: str, types: list[str]) -> None:
        super().__init__(f"the types do not fit: {function.strip('_@.')} ({', '.join(types)})")
        self.types = types
