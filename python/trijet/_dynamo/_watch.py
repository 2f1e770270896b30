"""Notices every change to a weight, without reading it in each call.

A tensor's version counter misses writes through `.data`. But a storage that is marked
copy-on-write loses the mark at any access that may write, and with no second owner that copies
nothing. A storage that has lost it is hashed again. One that NumPy or another process can write to
is never marked, and so is hashed in each call.
"""

import bisect
import ctypes
import functools
import weakref
from dataclasses import dataclass
from typing import Any

import torch

from trijet import _core

is_untouched = torch._C._is_cow_tensor
address = torch.Tensor.const_data_ptr
Digest = tuple[int, int]

# Counts markings. A mark shows only that nothing has changed since the last one.
epoch = 0


@dataclass
class _Record:
    digest: int | None = None
    is_foreign: bool = False  # not from PyTorch's allocator
    former_memory: Any = None  # an old NumPy view may still point into it


_records: weakref.WeakKeyDictionary[Any, _Record] = weakref.WeakKeyDictionary()


def contents(tensor: Any) -> Any:
    """A buffer of the elements in row-major order, which leaves the mark on."""
    dense = tensor.cpu().contiguous()
    buffer = (ctypes.c_char * dense.nbytes).from_address(address(dense))
    buffer.owner = dense
    return buffer


def _as_bytes(storage: Any) -> Any:
    return torch.empty(0, dtype=torch.uint8, device=storage.device).set_(storage)


def _private_files() -> list[int]:
    """The starts and ends of private mappings of files, where safetensors leaves weights."""
    with open("/proc/self/maps", "rb") as maps:
        rows = [line.split() for line in maps]
    spans = [row[0] for row in rows if row[1].endswith(b"p") and row[4] != b"0"]
    return [int(end, 16) for span in spans for end in span.split(b"-")]


def _mark(tensor: Any, record: _Record) -> None:
    global epoch
    storage = tensor.untyped_storage()
    if record.is_foreign or (tensor.is_cpu and storage.is_shared()):
        return
    has_views = torch._C._storage_Use_Count(storage._cdata) > 2  # `tensor` and `storage`
    if has_views and not storage.resizable():  # as is each one that NumPy has seen
        return
    epoch += 1  # first, so that no thread sees the new mark in the old epoch
    try:
        torch._lazy_clone(tensor.detach())
    except RuntimeError:
        record.is_foreign = True


def digests(weights: list[Any]) -> list[Digest]:
    """Equal digests mean equal values, for tensors of equal shapes and strides."""
    found, files = [], functools.cache(_private_files)
    for tensor in weights:
        storage = tensor.untyped_storage()
        record = _records.setdefault(storage, _Record())
        may_be_mapped = record.digest is None and not storage.resizable()
        if may_be_mapped and bisect.bisect(files(), address(tensor)) % 2:
            record.former_memory = storage.clone()
            storage._swap_data_ptr_(record.former_memory)
        if record.digest is None or not is_untouched(tensor):
            _mark(tensor, record)
            record.digest = _core.digest(contents(_as_bytes(storage)))
        found.append((record.digest, tensor.storage_offset()))
    return found
