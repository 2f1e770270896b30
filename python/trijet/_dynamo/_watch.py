"""Notices every change to a weight, without reading it in each call.

A tensor's version counter misses writes through `.data`. But a storage that is marked
copy-on-write loses the mark at any access that may write, and with no second owner that copies
nothing. A storage that has lost it is hashed again. One that NumPy or another process can write to
is never marked, and so is hashed in each call.
"""

import bisect
import ctypes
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
    is_shared: bool = False
    former_memory: Any = None  # an old NumPy view may still point into it


_records: weakref.WeakKeyDictionary[Any, _Record] = weakref.WeakKeyDictionary()


def contents(tensor: Any) -> Any:
    """A buffer of the elements in row-major order, which leaves the mark on."""
    dense = tensor.cpu().contiguous()
    buffer = (ctypes.c_char * dense.nbytes).from_address(address(dense))
    buffer.owner = dense
    return buffer


def _mark(tensor: Any) -> bool:
    try:
        torch._lazy_clone(tensor.detach())
    except RuntimeError:  # the memory is not from PyTorch's allocator
        return False
    return True


def _private_files() -> list[int]:
    """The starts and ends of private mappings of files, where safetensors leaves weights."""
    with open("/proc/self/maps", "rb") as maps:
        rows = [line.split() for line in maps]
    spans = [row[0] for row in rows if row[1].endswith(b"p") and row[4] != b"0"]
    return [int(end, 16) for span in spans for end in span.split(b"-")]


def _watch(tensor: Any, record: _Record, files: list[int]) -> bool:
    storage = tensor.untyped_storage()
    if storage.device.type == "cpu" and storage.is_shared():
        return False
    if not storage.resizable():  # as is each one that NumPy has seen
        files[:] = files or _private_files()
        is_file = bisect.bisect(files, address(tensor)) % 2 == 1
        has_views = torch._C._storage_Use_Count(storage._cdata) > 2  # `tensor` and `storage`
        if not is_file and (has_views or not _mark(tensor)):
            return False
        storage._swap_data_ptr_(former := storage.clone())
        record.former_memory = former if is_file else record.former_memory
    return _mark(tensor)


def digests(weights: list[Any]) -> list[Digest]:
    """Equal digests mean equal values, for tensors of equal shapes and strides."""
    global epoch
    found, files = [], list[int]()
    for tensor in weights:
        storage = tensor.untyped_storage()
        record = _records.setdefault(storage, _Record())
        if record.digest is None or not is_untouched(tensor):
            epoch += not record.is_shared
            whole = torch.empty(0, dtype=torch.uint8, device=storage.device)
            record.is_shared = record.is_shared or not _watch(tensor, record, files)
            record.digest = _core.digest(contents(whole.set_(storage)))
        found.append((record.digest, tensor.storage_offset()))
    return found
