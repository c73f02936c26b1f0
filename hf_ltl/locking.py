"""A lock for objects that build their tables lazily and may be shared between threads."""

from _thread import RLock


class Lock(RLock):  # type: ignore[misc]
    """A reentrant lock that can be deep-copied and pickled with its owner. The copy is a new, unlocked lock."""

    def __reduce__(self) -> tuple[type, tuple]:
        return Lock, ()
