"""Where engines have put their blocks."""

import npukit


def engine_namespaces(store):
    return [space for space in store.namespaces() if space.name != "default"]


def engine_keys(store):
    """The keys in every namespace of the pool."""
    keys = []
    for listed in store.namespaces():
        with store.namespace(listed.name) as space:
            keys += space.keys()
    return keys


def engine_space(store):
    """A handle on the one namespace that the test's engines have."""
    (only,) = engine_namespaces(store)
    return store.namespace(only.name)


def fill_namespace_table(store):
    """Gives the handles that keep it full."""
    handles = []
    try:
        while True:
            handles.append(store.namespace(f"other-{len(handles)}"))
    except npukit.NoSpaceError:
        return handles
