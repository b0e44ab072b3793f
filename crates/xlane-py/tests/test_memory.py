"""Arrays go in and out with no copy, and nothing outlives the memory that it points to."""

import array
import ctypes
import gc
import mmap
import os
import weakref

import numpy as np
import pytest

import xlane


class OnlyDLPack:
    def __init__(self, array):
        self.array = array

    def __dlpack__(self, **options):
        return self.array.__dlpack__(**options)

    def __dlpack_device__(self):
        return self.array.__dlpack_device__()


class OldDLPack(OnlyDLPack):
    def __dlpack__(self, stream=None):
        return self.array.__dlpack__()


def fill(link, region):
    return link.peer.read(region, link.remote, [(0, 1, len(region))])


COUNTING = bytes(range(1, 25))


@pytest.mark.parametrize(
    "make",
    [
        lambda: bytearray(24),
        lambda: memoryview(bytearray(30))[3:27],
        lambda: array.array("d", [0] * 3),
        lambda: mmap.mmap(-1, 24),
        lambda: (ctypes.c_uint32 * 6)(),
        lambda: np.zeros((2, 3), np.float32),
        lambda: np.zeros(2, [("Open", "u8"), ("x", "f4")]),
    ],
)
def test_any_writable_buffer_is_filled_in_place(engine, link, make):
    memory = make()
    fill(link, engine.register("buffer", memory))
    assert bytes(memory) == COUNTING


@pytest.mark.parametrize("wrap", [lambda array: array, OnlyDLPack, OldDLPack])
def test_an_array_in_any_order_is_kept_alive_until_close(engine, link, wrap):
    memory = np.zeros((2, 3), np.float32, order="F")
    alive, region = weakref.ref(memory), engine.register("array", wrap(memory))
    del memory
    fill(link, region)
    assert alive().tobytes("F") == COUNTING
    region.close()
    assert alive() is None


def test_a_registered_bytearray_cannot_be_resized(engine):
    memory = bytearray(8)
    with engine.register("bytes", memory), pytest.raises(BufferError):
        memory.extend(bytes(1 << 20))
    memory.extend(b"free again")


def read_only():
    memory = np.zeros(8)
    memory.flags.writeable = False
    return memory


@pytest.mark.parametrize(
    ("memory", "words"),
    [
        (b"bytes", "read-only"),
        (read_only(), "read-only"),
        (OnlyDLPack(read_only()), "read-only|writeable"),
        (np.zeros(8)[::2], "not contiguous"),
        (np.zeros(8)[::-1], "not contiguous"),
        (np.zeros((4, 4))[:, :2], "not contiguous"),
        (OnlyDLPack(np.zeros(8)[::2]), "not contiguous"),
        (np.zeros(0), "0 bytes"),
        (np.array([[], None], dtype=object), "Python objects"),
        ([1, 2], "not list"),
    ],
)
def test_memory_that_cannot_be_used_is_refused(engine, memory, words):
    with pytest.raises(xlane.InvalidArgumentError, match=words):
        engine.register("bad", memory)
    engine.alloc("bad", 1)


@pytest.mark.parametrize(
    "view",
    [
        memoryview,
        np.asarray,
        np.from_dlpack,
        lambda region: np.frombuffer(region, np.uint8),
        lambda region: np.from_dlpack(OldDLPack(region)),
        lambda region: np.asarray(region.array()),
    ],
)
def test_a_view_shares_the_bytes_and_outlives_everything(view):
    with xlane.Engine() as engine:
        region = engine.alloc("kv", 1 << 20)
        seen = view(region)
        region.write(5, b"\x07")
    del engine, region
    gc.collect()
    assert (len(seen), seen[5], seen[-1]) == (1 << 20, 7, 0)


def test_a_pool_is_unmapped_with_its_last_view(engine):
    def is_mapped():
        gc.collect()
        with open("/proc/self/maps") as maps:
            return any(line.startswith(f"{address:x}-") and "memfd:" in line for line in maps)

    with engine.alloc("kv", 4096) as region:
        views = [memoryview(region), np.from_dlpack(region), region.__dlpack__()]
    address = views[1].ctypes.data
    del region
    while views:
        assert is_mapped()
        views.pop()
    assert not is_mapped()


def test_typed_views(engine):
    region = engine.alloc("kv", 64)
    np.asarray(region.array(np.int16, (2, 3), offset=4))[1, 0] = -2
    assert region.read(10, 3) == b"\xfe\xff\0"
    assert np.from_dlpack(region.array("float32")).shape == (16,)
    assert np.asarray(region.array("bfloat16")).dtype == np.uint16
    for arguments, error in [
        (("uint8", 65), xlane.OutOfBoundsError),
        (("uint8", 1, 2**64 - 1), xlane.OutOfBoundsError),
        (("float32", 1, 2), xlane.InvalidArgumentError),
        (("uint8", (2**39,) * 3), xlane.InvalidArgumentError),
        (("uint8", -1), xlane.InvalidArgumentError),
        (("complex64",), xlane.InvalidArgumentError),
    ]:
        with pytest.raises(error):
            region.array(*arguments)
    with pytest.raises(xlane.OutOfBoundsError):
        region.read(0, 2**62)


def test_pooled_memory_is_known_again_in_any_array(link):
    memory = np.asarray(xlane.pooled(8192))
    memory[4096:4098] = 9
    for name, part in ("whole", memory), ("half", memory[4096:].view(np.float32)):
        link.owner.register(name, part)
        remote = link.peer.region(name)
        assert link.peer.read(link.local, remote, [(0, remote.nbytes - 4096, 3)]).path == "pooled"
        assert list(link.array[:3]) == [9, 9, 0]


def test_the_fabric_carries_device_memory_alone():
    if "acl_stand_in" not in os.environ.get("XLANE_HIXL_LIBRARY", ""):
        pytest.skip("XLANE_HIXL_LIBRARY does not name the stand-in; use `cargo xtask python`")
    with xlane.Engine(transport="hixl") as owner, xlane.Engine(transport="hixl") as reader:
        source = owner.alloc("kv", 4, device="ascend:0")
        source.write(0, b"keys")
        local = reader.alloc("kv", 4, device="ascend:1")
        peer = reader.connect(owner.address)
        receipt = peer.read(local, peer.region("kv"), [(0, 0, 4)])
        assert (peer.transport, receipt.path, local.read()) == ("hixl", "hixl", b"keys")
        with pytest.raises(xlane.UnsupportedError, match="it is in host memory"):
            peer.read(reader.alloc("host", 4), peer.region("kv"), [(0, 0, 4)])


def test_device_memory_is_never_given_to_the_host(engine, link):
    if "acl_stand_in" not in os.environ.get("XLANE_ACL_LIBRARY", ""):
        pytest.skip("XLANE_ACL_LIBRARY does not name the stand-in; use `cargo xtask python`")
    region = engine.alloc("npu", 24, device="ascend:0")
    fill(link, region)
    assert (region.device, region.read()) == ("ascend:0", COUNTING)
    with pytest.raises(xlane.UnsupportedError, match="cannot address memory on ascend:0"):
        memoryview(region)
    # As a torch_npu tensor would come in.
    assert (
        link.owner.register("tensor", OnlyDLPack(region.array("float16", 4, offset=16))).read()
        == COUNTING[16:]
    )


def test_torch_tensors_go_in_and_out(engine, link):
    torch = pytest.importorskip("torch", reason="`cargo xtask e2e transformers` runs this")
    for dtype in torch.bfloat16, torch.float8_e4m3fn, torch.int64:
        tensor = torch.zeros(24 // dtype.itemsize, dtype=dtype)
        with engine.register("tensor", tensor) as region:
            link.peer.read(region, link.remote, torch.tensor([[0, 1, 24]], dtype=torch.int32))
            back = torch.from_dlpack(region.array(dtype))
        assert (back.dtype, back.data_ptr()) == (dtype, tensor.data_ptr())
        assert tensor.view(torch.uint8).numpy().tobytes() == COUNTING
    torch.from_dlpack(link.pool).view(torch.bfloat16)[0] = 1.0
    assert link.pool.read(0, 2) == b"\x80\x3f"
    with engine.alloc("closed", 1 << 20) as region:
        outlives = torch.frombuffer(region, dtype=torch.bfloat16)
    assert not outlives.any()
    for bad in (
        torch.zeros(4, 4)[:, :2],
        torch.zeros(1).expand(8),
        torch.zeros(4, requires_grad=True),
    ):
        with pytest.raises(xlane.InvalidArgumentError):
            engine.register("bad", bad)
