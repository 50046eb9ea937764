"""The package's warnings, to filter by class."""

__all__ = ["DataWarning", "DriftWarning"]


class DataWarning(UserWarning):
    """The table given to ``fit`` may not be what it seems, or is too small to trust.

    Examples
    --------
    >>> import warnings
    >>> from sklearn_mlp_mdn.exceptions import DataWarning
    >>> with warnings.catch_warnings(action="error", category=DataWarning):
    ...     pass  # Here a fit on a doubtful table raises.
    """


class DriftWarning(UserWarning):
    """Later rows differ from those that the model was fitted on.

    Examples
    --------
    >>> import warnings
    >>> from sklearn_mlp_mdn.exceptions import DriftWarning
    >>> with warnings.catch_warnings(action="ignore", category=DriftWarning):
    ...     pass  # Here you may predict for rows that are odd on purpose.
    """
