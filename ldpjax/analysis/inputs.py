"""From what the user passes for one class to its rows: plain, in groups, or by subject."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ldpjax import checks
from ldpjax.analysis.readings import GroupedRows, PlainRows, Rows, SubjectRows
from ldpjax.inference.summary import Summary, as_scores
from ldpjax.inference.windows import Indices


def summary_of(scores: ArrayLike | Summary, name: str) -> Summary:
    summary = (
        Summary.joined([scores]) if isinstance(scores, Summary) else Summary().add(scores, name)
    )
    if not summary.count:
        raise ValueError(f"{name} is empty: there are no scores to analyze")
    return summary


def _coded(labels: np.ndarray, what: str, sort: bool = False) -> tuple[Indices, Any]:
    """Labels as numbers from 0, and the distinct labels."""
    import pandas as pd

    codes, names = pd.factorize(labels.reshape(-1), sort=sort)
    if codes.min() < 0:
        raise ValueError(f"{what} is missing at index {codes.argmin() // labels[0].size}")
    return codes.reshape(labels.shape), names


def _by_code(rows: np.ndarray, codes: Indices) -> tuple[np.ndarray, Indices]:
    """The rows of one code after another's, each in their own order, and how many each has."""
    if np.any(codes[1:] < codes[:-1]):
        # Sorting code and position as one number is stable, and many times faster than argsort.
        rows = rows[np.sort(codes * rows.size + np.arange(rows.size)) % rows.size]
    return rows, np.bincount(codes)


def _grouped(rows: np.ndarray, groups: ArrayLike, name: str) -> GroupedRows:
    labels = np.asarray(groups).reshape(-1)
    if labels.size != rows.size or not rows.size:
        raise ValueError(
            f"{name} has {rows.size:,} rows and {labels.size:,} group labels; each row needs one"
        )
    codes, names = _coded(labels[:, None], f"the group of {name}", sort=True)
    if names.size > checks.MAX_GROUPS:
        raise ValueError(
            f"{name} has {names.size:,} groups, and at most {checks.MAX_GROUPS:,} are allowed; if "
            "they are a sample of subjects, pass them as subjects (--subject)"
        )
    rows, lengths = _by_code(rows, codes[:, 0])
    return GroupedRows(
        {
            str(label): Summary().add(part, f"group {label} of {name}")
            for label, part in zip(names, np.split(rows, np.cumsum(lengths)[:-1]), strict=True)
        }
    )


def _by_subject(rows: np.ndarray, subjects: Any, name: str) -> SubjectRows:
    ids = np.asarray(subjects)
    if ids.shape not in ((rows.size,), (rows.size, 1), (rows.size, 2)) or not rows.size:
        raise ValueError(
            f"{name} has {rows.size:,} rows, so its subjects need shape ({rows.size},), or "
            f"({rows.size}, 2) for pairs; got {ids.shape}"
        )
    summary, pairs = summary_of(rows, name), None
    codes, names = _coded(ids.reshape(rows.size, -1), f"the subject of {name}")
    if codes.shape[1] == 2:
        codes, both = _coded((codes[:, 0] * names.size + codes[:, 1])[:, None], "")
        pairs = np.stack(np.divmod(both, names.size), 1)
    return SubjectRows(summary, *_by_code(rows.astype(np.float64), codes[:, 0]), pairs)


def _listed(scores: Any, name: str) -> SubjectRows | None:
    """One subject for each array of a list. Single numbers, however wrapped, are rows."""
    listed = isinstance(scores, list | tuple) or getattr(scores, "dtype", None) == np.dtype(object)
    if not listed or not len(scores) or np.ndim(next(iter(scores))) == 0:
        return None
    parts = [as_scores(part, f"{name}[{i}]") for i, part in enumerate(scores)]
    lengths = np.array([part.size for part in parts])
    if not lengths.all():
        raise ValueError(f"{name}[{lengths.argmin()}] is empty: each subject needs a score")
    if np.all(lengths == 2):
        raise ValueError(
            f"{name} has shape ({lengths.size}, 2). For two-column logits pass column 1 minus "
            "column 0; for subjects with two rows each, pass the rows and an id for each"
        )
    rows = np.concatenate(parts)
    if np.all(lengths == 1):
        return None
    return SubjectRows(summary_of(rows, name), rows.astype(np.float64), lengths, None)


def rows_of(scores: Any, groups: ArrayLike | None, subjects: ArrayLike | None, k: int) -> Rows:
    """Class k's rows."""
    name, labelled = f"scores{k}", groups is not None or subjects is not None
    if groups is not None and subjects is not None:
        raise ValueError(f"give groups{k} or subjects{k}, and not both")
    if listed := _listed(scores, name):
        if labelled:
            raise ValueError(f"{name} is a list of subjects already, so it takes no labels")
        return listed
    if not labelled:
        return PlainRows(summary_of(scores, name))
    if isinstance(scores, Summary):
        raise ValueError(f"groups and subjects need the rows themselves, and {name} is a Summary")
    rows = as_scores(scores, name)
    if groups is not None:
        return _grouped(rows, groups, name)
    if rows.size > checks.MAX_SUBJECT_ROWS:
        raise ValueError(
            f"{name} has {rows.size:,} rows, and at most {checks.MAX_SUBJECT_ROWS:,} are allowed "
            "with subjects"
        )
    return _by_subject(rows, subjects, name)
