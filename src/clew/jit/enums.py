"""Enumerations whose members are plain integers in compiled code.

Numba gives each `IntEnum` a type of its own, which does not unify with a code that was read from an array.
"""

from enum import EnumType, IntEnum

from numba.core import types
from numba.extending import models, register_model, typeof_impl


class _JitEnumType(EnumType):
    pass


class JitEnum(IntEnum, metaclass=_JitEnumType):
    """The base class of every enumeration that kernels use."""


class _NumbaEnumClass(types.IntEnumClass):  # type: ignore[misc]
    member_type = types.int64


register_model(_NumbaEnumClass)(models.OpaqueModel)
typeof_impl.register(_JitEnumType)(lambda cls, _: _NumbaEnumClass(cls, types.int64))
typeof_impl.register(JitEnum)(lambda member, _: types.int64)
