"""A streaming intrusion detector for small IoT gateways."""

from typing import TYPE_CHECKING, Any

from peewit import errors

if TYPE_CHECKING:
    from peewit.library import replay

__all__ = ["errors", "replay"]


def __getattr__(name: str) -> Any:
    # Importing the package, as `peewit --help` does, must not load NumPy.
    if name == "replay":
        from peewit.library import replay

        return replay
    if name == "__version__":
        from importlib.metadata import version

        return version("peewit")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
