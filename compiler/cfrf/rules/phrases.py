"""Conditions in the user's own column names, categories and units."""

from __future__ import annotations

import math

import numpy as np

from cfrf.inspection import splits
from cfrf.inspection.wording import printable
from cfrf.rules.conditions import Among, Between, Branch, Condition
from cfrf_formats.forest import Forest, Kind, Tree
from cfrf_runtime.columns import Column

#: Follows a condition that a missing value meets too.
OR_MISSING = "*"
#: A longer list of categories is given by those it leaves out, if they are fewer.
MAX_NAMED = 3


def phrase(forest: Forest, tree: Tree, condition: Condition) -> str:
    if isinstance(condition, Branch):
        return _branch(forest, tree, condition)
    column = forest.columns[condition.column]
    if not condition.has_values:
        return f"{printable(column.name)} is missing"
    if isinstance(condition, Between):
        text = _between(printable(column.name), condition)
    else:
        text = f"{printable(column.name)} is {_among(column, condition)}"
    return text + OR_MISSING * condition.if_missing


def _between(name: str, condition: Between) -> str:
    low, high = condition.low, condition.high
    shown_low, shown_high = (splits.threshold_text(x) for x in (low, high))
    if shown_low == shown_high:
        shown_low, shown_high = repr(low), repr(high)
    if math.isinf(low):
        return f"{name} has a value" if math.isinf(high) else f"{name} ≤ {shown_high}"
    return f"{name} > {shown_low}" if math.isinf(high) else f"{shown_low} < {name} ≤ {shown_high}"


def _among(column: Column, condition: Among) -> str:
    labels, allowed = column.categories or (), condition.allowed
    has_unknown = column.unknown == "own"
    n_known = int(allowed[:-1].sum())
    # Only "not" can speak of unknown values in passing.
    is_negated = n_known > max(MAX_NAMED * (not allowed[-1]), len(labels) - n_known)
    codes = np.flatnonzero(allowed[: len(labels) + has_unknown] != is_negated)
    names = [printable(labels[code]) if code < len(labels) else "unknown" for code in codes]
    if not names:
        return "anything"
    listed = names[0] if len(names) == 1 else f"one of {{{', '.join(names)}}}"
    return f"not {listed}" if is_negated else listed


def _branch(forest: Forest, tree: Tree, condition: Branch) -> str:
    node, branch = condition
    described = splits.branches(forest, tree, node)[branch]
    if tree.kind[node] == Kind.FUZZY:
        return f"{printable(forest.columns[tree.column[node]].name)} is ({described})"
    if tree.kind[node] == Kind.BLEND:
        return f"near ({described})"
    return f"of node {node}'s prototypes, the nearest is ({described})"
