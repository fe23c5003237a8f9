"""Errors that a DAG can also catch by the names of the library that it was written for."""

import sys
from typing import Any


def twin(error: Exception, module: str, *names: str, **attributes: Any) -> Exception:
    """The same error, which is also of the first of those classes that the module has.

    The module is never imported for this, since no code can name its classes before that has been done.
    """
    kind = type(error)
    other = next(filter(None, (getattr(sys.modules.get(module), name, None) for name in names)), None)
    if other is None or isinstance(error, other):
        return error
    own = {"__module__": kind.__module__, "__reduce__": lambda _: error.__reduce__()}  # pickle cannot find this class
    bases = (other,) if issubclass(other, kind) else (kind, other)
    both: Exception = other.__new__(type(kind.__name__, bases, own | attributes))
    both.args = error.args
    vars(both).update(vars(error))
    return both
