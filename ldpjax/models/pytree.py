"""A base class for pytrees whose constructors check and convert their arguments."""

from __future__ import annotations

from typing import Any, ClassVar

import jax

from ldpjax.fingerprint import structure_fingerprint


class Pytree:
    """Attributes are children, except those named in ``static``.

    JAX rebuilds a pytree around placeholders, so rebuilding skips ``__init__`` and its checks.
    """

    static: ClassVar[tuple[str, ...]] = ()

    def __init_subclass__(cls) -> None:
        def flatten(node: Any) -> tuple[list[Any], Any]:
            names = tuple(name for name in vars(node) if name not in cls.static)
            fixed = tuple(getattr(node, name) for name in cls.static)
            return [getattr(node, name) for name in names], (names, fixed)

        def unflatten(aux: Any, children: Any) -> Any:
            node = object.__new__(cls)
            vars(node).update(zip((*aux[0], *cls.static), (*children, *aux[1]), strict=True))
            return node

        jax.tree_util.register_pytree_node(cls, flatten, unflatten)

    def __repr__(self) -> str:
        fields = ", ".join(f"{name.lstrip('_')}={value!r}" for name, value in vars(self).items())
        return f"{type(self).__name__}({fields})"


class Fingerprinted(Pytree):
    """A user's pytree, with a fingerprint that forces a new compilation when its code changes.

    JAX knows a pytree by its class, whatever variables the methods of that class now read.
    """

    static = ("names", "reads")

    def __init__(self, tree: Any, names: tuple[str, ...]) -> None:
        self.tree, self.names, self.reads = tree, names, structure_fingerprint(tree)

    def __getattr__(self, name: str) -> Any:
        if name not in vars(self).get("names", ()):
            raise AttributeError(name)
        return getattr(self.tree, name)
