"""An engine's identity, and the namespace that its blocks go to."""

import os
import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import islice

import npukit
from npukit.connectors.keys import digest

_MAX_MODEL_CHARACTERS = 80
_KEYS_PER_REMOVAL = 65536
_MAX_TEXT_CHARACTERS = 64
_MAX_FIELD_BYTES = 7500  # The store takes 8,000, with the names of the model and its namespace.


@dataclass(frozen=True)
class EngineIdentity:
    """`fields` are all that decides the bytes of a block. `model` is only for people to read."""

    model: str
    fields: Mapping[str, object]
    deployment: str | None = None  # If the weights are not known, only this deployment shares.
    changes: int = 0

    @property
    def digest(self) -> str:
        return digest(self.fields, self.deployment, self.changes)

    def private(self, deployment: str) -> "EngineIdentity":
        """Gives one whose keys no engine has used. All of a deployment's have one namespace."""
        return replace(self, deployment=self.deployment or deployment, changes=self.changes + 1)


def model_name(source: str) -> str:
    """The last part of a path or of a hub's name, in the characters that a namespace may have."""
    cached = re.search(r"models--(?:[^/]+?--)?([^/]+)/snapshots/", source)
    name = cached[1] if cached else os.path.basename(os.path.abspath(source))
    return re.sub(r"[^\w.+-]+", "_", name, flags=re.ASCII).strip("-_")[:_MAX_MODEL_CHARACTERS]


def is_named(option: str | None = None) -> bool:
    """Whether the user has chosen the namespace."""
    return option is not None or "NPUKIT_NAMESPACE" in os.environ


def open_namespace(store: npukit.Store, identity: EngineIdentity, name: str | None) -> npukit.Store:
    """Gives a new handle on `name`, or else on the identity's own namespace.

    If the pool has no room for another namespace, the handle is on the store's own.
    """
    model = identity.model or "model"
    try:
        space = store.namespace(name or _own_name(store, model, identity))
    except npukit.NoSpaceError:
        space = store.namespace(store.namespace_name)
    if not identity.deployment:  # An engine that shares with none has nothing to be compared with.
        with suppress(npukit.Error):
            space.record_identity(model, shown_fields(identity.fields))
    return space


def is_own(name: str, identity: EngineIdentity) -> bool:
    """Whether that namespace is this identity's alone, or its deployment's."""
    return name.endswith(_ending(identity))


def close_namespace(space: npukit.Store, identity: EngineIdentity) -> None:
    """Empties a deployment's private namespace, since nobody can read it again."""
    with suppress(npukit.Error):
        if identity.deployment and is_own(space.namespace_name, identity):
            space.clear()
    space.close()


def remove_keys(space: npukit.Store, prefix: str) -> bool:
    """Gives whether that was all of them: only this host's memory can list its keys."""
    keys, failure = space.iter_keys(prefix), None
    while batch := list(islice(keys, _KEYS_PER_REMOVAL)):
        # A removal that fails elsewhere has still emptied this host's memory, so the rest go on.
        try:
            space.remove_batch(batch)
        except npukit.Error as error:
            failure = error
    if failure:
        raise failure
    return not space.agent_status().stats.disk_capacity_bytes and len(space.hosts()) == 1


def left_elsewhere(space: npukit.Store) -> npukit.Error:
    return npukit.UnsupportedError(
        "other engines of this model may still find its blocks on a disk or another host, "
        "since others share the namespace. To empty it for all, run "
        f"`npukit store namespace clear {space.namespace_name}`"
    )


def _ending(identity: EngineIdentity) -> str:
    if identity.deployment:
        return f"-private-{digest(identity.deployment)[:16]}"
    return f"-{identity.digest[:16]}"


def _own_name(store: npukit.Store, model: str, identity: EngineIdentity) -> str:
    """A copy of a model in a folder of another name joins the namespace that the first one made."""
    ending, names = _ending(identity), []
    if identity.deployment:
        return model + ending
    with suppress(npukit.Error):
        names += [space.name for space in store.namespaces()]
        names += [known.namespace for known in store.identities()]
    return min((name for name in names if name.endswith(ending)), default=model + ending)


def shown_fields(fields: Mapping[str, object]) -> dict[str, str]:
    """The fields as text that anyone may read. A mapping gives one for each entry, if they fit."""
    shown = {name: _show(value) for name, value in fields.items() if value is not None}
    for name, value in sorted(fields.items()):
        if isinstance(value, Mapping):
            entries = {
                f"{name}.{entry}": _show(item, may_be_secret=True)
                for entry, item in value.items()
                if item is not None
            }
            wider = {other: text for other, text in shown.items() if other != name} | entries
            if sum(len((n + text).encode()) + 8 for n, text in wider.items()) <= _MAX_FIELD_BYTES:
                shown = wider
    return shown


def _show(value: object, *, may_be_secret: bool = False) -> str:
    """A user can put any text into a mapping of settings, so only its digest is shown."""
    is_container = isinstance(value, Mapping | list | tuple | set)
    is_plain = isinstance(value, int | float) or not (is_container or may_be_secret)
    if is_plain and len(text := str(value)) <= _MAX_TEXT_CHARACTERS:
        return text
    return f"digest {digest(value)[:12]}"
