"""Driving a store by hand."""

import io
from random import Random


def append(store, current, tail, **metadata):
    return store.append(current, io.BytesIO(tail), len(tail), metadata)


def grow(store, key, sizes):
    """Create an object and append to it, checking each state. Returns the last state."""
    random = Random(0)
    whole = random.randbytes(sizes[0])
    current = store.put(key, whole, create_only=True)
    for size in sizes[1:]:
        tail = random.randbytes(size)
        current, whole = append(store, current, tail, size=str(size)), whole + tail
        assert store.head(key) == current
        assert (current.size, current.metadata) == (len(whole), {"size": str(size)})
    assert store.get(key) == whole
    return current


def staged(store, prefix=""):
    return [each.key for each in store.list(prefix) if "/stage/" in each.key]


def in_burst(store):
    """With the fixture `short_burst`, the store's next small requests take the quick path."""
    for number in range(4):
        store.put(f"warm/{number}", b"warm")
    return store
