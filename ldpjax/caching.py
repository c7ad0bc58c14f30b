"""Answers that an object remembers. They only save time, so a pickle leaves them out."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, TypeVar, cast

Method = TypeVar("Method", bound=Callable[..., Any])


class Caching:
    """A base for classes that use :func:`cached`."""

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_answers"}


def cached(size: int) -> Callable[[Method], Method]:
    """Keep a method's latest ``size`` answers in its own object. Arguments are positional."""

    def decorate(method: Method) -> Method:
        @functools.wraps(method)
        def remembering(self: Caching, *args: Any) -> Any:
            answers = vars(self).setdefault("_answers", {}).setdefault(method, {})
            answers[args] = found = answers.pop(args) if args in answers else method(self, *args)
            if len(answers) > size:
                answers.pop(next(iter(answers)), None)
            return found

        return cast(Method, remembering)

    return decorate
