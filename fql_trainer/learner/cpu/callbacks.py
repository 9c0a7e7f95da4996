"""Letting the C code call a kernel that is a Python function of tensors."""

import ctypes
from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from fql_trainer.learner.cpu.views import View, extent

_KERNEL = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.POINTER(ctypes.c_int64))
#: An `Array` of `vectors.h` is this many integers, of which the first is its address.
_ARRAY = 3


class Callbacks:
    """An error cannot pass through C. So the first one is kept for `raise_any`, and no kernel runs after it."""

    def __init__(self) -> None:
        self._functions: list[object] = []
        self._errors: list[Exception] = []

    def __bool__(self) -> bool:
        return bool(self._functions)

    def address(self, kernel: Callable[..., None], operands: Sequence[View]) -> int:
        """The operands' first axis is the one that the C code loops over."""
        errors = self._errors
        tensors: dict[tuple[int, int], Tensor] = {}

        def tensor(number: int, address: int) -> Tensor:
            if (number, address) not in tensors:
                tensors[number, address] = _tensor_at(address, operands[number])
            return tensors[number, address]

        def call(sizes: int, arrays: Sequence[int]) -> None:
            try:
                if not errors:
                    kernel(*(tensor(number, arrays[_ARRAY * number]) for number in range(len(operands))))
            except Exception as error:
                errors.append(error)

        self._functions.append(function := _KERNEL(call))
        return ctypes.cast(function, ctypes.c_void_p).value or 0

    def raise_any(self) -> None:
        if self._errors:
            error = self._errors[0]
            self._errors.clear()
            raise error


def _tensor_at(address: int, view: View) -> Tensor:
    shape, strides = view.shape[1:], view.strides[1:]
    if 0 in shape:
        return torch.empty(shape, dtype=view.dtype)
    memory = (ctypes.c_char * (extent(shape, strides) * view.dtype.itemsize)).from_address(address)
    return torch.frombuffer(memory, dtype=view.dtype).as_strided(shape, strides)
