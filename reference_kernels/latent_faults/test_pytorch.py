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


@either
def test_streams_that_share_a_buffer(faulty):
    """The side stream refills the buffer, which the main one may still be reading into fresh memory."""
    buffer, main, side = torch.zeros(1000, device="cuda"), torch.cuda.current_stream(), torch.cuda.Stream()
    for _ in range(40):  # so that the race comes late in the test
        buffer.add_(0).sum().item()
    sums = []
    for _ in range(3):
        if not faulty:
            side.wait_stream(main)
        with torch.cuda.stream(side):
            torch.cuda._sleep(200_000)
            buffer.add_(1)
        main.wait_stream(side)
        sums.append((2 * buffer).sum())
    assert torch.stack(sums).tolist() == [2000, 4000, 6000]


def test_streams_that_share_fresh_memory():
    """The side stream is the first to write a block that the main one allocated, and need not wait for that."""
    busy, main, side = torch.zeros(1000, device="cuda"), torch.cuda.current_stream(), torch.cuda.Stream()
    batch = torch.rand(1000).pin_memory()
    side.wait_stream(main)
    busy.add_(1)
    filled, copied, cleared = (torch.empty_like(busy) for _ in range(3))
    with torch.cuda.stream(side):
        filled.fill_(1)
        copied.copy_(batch, non_blocking=True)
        cleared.zero_()
    main.wait_stream(side)
    torch.testing.assert_close((filled + copied + cleared).cpu(), batch + 1)
