"""Finds pointers in a ctypes object, whose buffer format does not always show them."""

import ctypes


def holds_pointers(kind: type) -> bool:
    if issubclass(kind, ctypes.Array):
        return holds_pointers(getattr(kind, "_type_", int))
    if issubclass(kind, ctypes.Structure | ctypes.Union):
        fields = (field for base in kind.__mro__ for field in vars(base).get("_fields_", ()))
        return any(holds_pointers(field[1]) for field in fields)
    # A c_void_p is only a number, which ctypes never follows.
    followed = (ctypes.py_object, ctypes.c_char_p, ctypes.c_wchar_p, ctypes._Pointer)
    return issubclass(kind, followed) or hasattr(kind, "_restype_")
