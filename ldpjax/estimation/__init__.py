"""A tail from scores, with an interval and the checks that say whether the scores support it."""
