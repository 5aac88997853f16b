"""Plain tests that pass on an H100. Each one named `faulty` fails in the mode `bounds` or `races`."""

import pytest

torch = pytest.importorskip("torch")
ops = pytest.importorskip(f"{__package__}.triton_ops")
either = pytest.mark.parametrize("faulty", [False, True], ids=["right", "faulty"])


def doubled(source, fault=""):
    out = torch.empty_like(source)
    ops.double[((len(source) + 127) // 128,)](source, out, len(source), fault, 128)
    return out


@either
@pytest.mark.parametrize("fault", ["no mask", "before the start", "one too many"])
def test_bounds(fault, faulty):
    source = torch.rand(1001, device="cuda")
    torch.testing.assert_close(doubled(source, fault if faulty else ""), 2 * source)


@either
def test_use_after_free(faulty):
    class Pointer:
        dtype = torch.float32

        def __init__(self, tensor):
            self.data_ptr = tensor.data_ptr().__int__

    out, source = torch.empty(1000, device="cuda"), torch.ones(1000, device="cuda")
    pointer = Pointer(source)
    if faulty:
        del source
    ops.double[(8,)](pointer, out, 1000, "", 128)
    assert (out == 2).all()


@either
def test_warps(faulty):
    source = torch.rand(256, device="cuda")
    scratch, out = torch.zeros_like(source), torch.empty_like(source)
    ops.reverse_through_scratch[(1,)](doubled(source), scratch, out, faulty, 256, num_warps=8)
    torch.testing.assert_close(out, 2 * source.flip(0))


@either
def test_blocks(faulty):
    source, out = torch.rand(64 * 128, device="cuda"), torch.zeros(1, device="cuda")
    ops.total[(64,)](doubled(source), out, faulty, 128)
    torch.testing.assert_close(out[0], 2 * source.sum(), rtol=1e-4, atol=0)


@either
def test_streams(faulty):
    source, out = torch.rand(1000, device="cuda"), torch.zeros(1000, device="cuda")
    result, side = torch.zeros_like(out), torch.cuda.Stream()
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        torch.mul(source, 2, out=out)
    torch.cuda._sleep(200_000)
    if not faulty:
        torch.cuda.current_stream().wait_stream(side)
    torch.add(out, 1, out=result)
    torch.testing.assert_close(result, 2 * source + 1)


@either
def test_streams_with_a_copy(faulty):
    batch, out, side = torch.rand(1000).pin_memory(), torch.zeros(1000, device="cuda"), torch.cuda.Stream()
    result = out + 1
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        out.copy_(batch, non_blocking=True)
    torch.cuda._sleep(200_000)
    if not faulty:
        torch.cuda.current_stream().wait_stream(side)
    torch.add(out, 1, out=result)
    torch.testing.assert_close(result.cpu(), batch + 1)
