"""Telling what kind of model one has, without importing a toolbox."""


def kinds_of(model: object) -> list[str]:
    """The names of its class and of that one's bases, the most particular first."""
    return [base.__name__ for base in type(model).__mro__]
