"""Tools over a list of objects."""

import math
from collections import Counter
from typing import Any

Rows = list[dict[str, Any]]


def CountBy(rows: Rows, field: str) -> dict[str, int]:
    """Count the rows that have each value of a field."""
    return dict(Counter(str(row[field]) for row in rows).most_common())


def Stats(rows: Rows, field: str) -> dict[str, float | None]:
    """The count, sum, mean, least and greatest of a numeric field. Nulls are left out."""
    values = [row[field] for row in rows if row[field] is not None]
    total = math.fsum(values)
    return {
        "count": len(values),
        "sum": total,
        "mean": total / len(values) if values else None,
        "min": min(values, default=None),
        "max": max(values, default=None),
    }


def Top(rows: Rows, field: str, count: int = 10) -> Rows:
    """The rows with the greatest values of a field."""
    return sorted(rows, key=lambda row: row[field], reverse=True)[:count]
