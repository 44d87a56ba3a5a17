"""Records labelled training captures in sealed network namespaces."""


class LabError(Exception):
    """A recording could not be made, or does not hold what its label says."""
