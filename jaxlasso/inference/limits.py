"""Refusing inference that would take hours, before it starts. The rates are for two CPU cores."""

_MAX_SECONDS = 3600
# Least squares on k columns takes this times k³ seconds.
_SECONDS_PER_CUBE = 1e-10
# Debiasing one feature takes this many for each stored entry of X, and for each column.
_SECONDS_PER_ENTRY = 2e-8
_SECONDS_PER_COLUMN = 1e-6


def require_time_for_least_squares(n_columns: int) -> None:
    job = f"Least squares on {n_columns:,} features"
    _require_time(_SECONDS_PER_CUBE * n_columns**3, job, "Select fewer, with a larger alpha.")


def require_time_for_debiasing(n_reported: int, n_entries: int, n_columns: int) -> None:
    _require_time(
        n_reported * (_SECONDS_PER_ENTRY * n_entries + _SECONDS_PER_COLUMN * n_columns),
        f"Debiasing {n_reported:,} features, each by a Lasso on {n_entries:,} entries of X,",
        "Fit without compute_inference, and pass `debiased_inference` only the features that "
        "matter most: its p-values hold for any of them.",
    )


def _require_time(seconds: float, job: str, alternative: str) -> None:
    if seconds > _MAX_SECONDS:
        raise ValueError(f"{job} would take about {seconds / 3600:,.1f} hours. {alternative}")
