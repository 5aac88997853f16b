"""The file of known failures, and the rules for what is new, worse or mended."""

import math
from concurrent.futures import ThreadPoolExecutor

import pytest

from pytest_gpuequiv.known.accepting import KnownFailures
from pytest_gpuequiv.known.describing import describe
from pytest_gpuequiv.known.file import read_known, update_known
from pytest_gpuequiv.model.failures import FailureRecord
from pytest_gpuequiv.redaction import learn_secrets
from pytest_gpuequiv.report.model import Call, Case, Cell
from tests.report.samples import AWKWARD, case

LINE = '"t.py::t[é#]"."sm90/ptx"."differs: f" = { "rel L2" = 0.01, count = 2 }'
RECORD = FailureRecord("t.py::t[é#]", "sm90/ptx", "differs: f", {"rel L2": 0.01}, 2)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "known.toml"


def known(path, *records):
    update_known(path, {record.key: record for record in records})
    return KnownFailures(path, accepts=False, prefix="--")


def error(reason, log="", **evidence):
    return describe("t", [(Call("f", None, [Cell("sm90/ptx", "error", reason, log, evidence)]), {})])


@pytest.mark.parametrize("text", [LINE, f"\ufeff{LINE}\r\n", f"\n  {LINE} # why }}\n\n", f"{LINE}\n{LINE}\n"])
def test_it_reads_however_it_was_saved(path, text):
    path.write_bytes(text.encode())
    assert [line.record for line in read_known(path).lines.values()] == [RECORD]


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("<<<<<<< HEAD", "it is not TOML"),
        ('["t"."a"."b"]', "on one line"),
        ('"t"."a" = {}', "on one line"),
        ('"t"."a"."b" = { size = "big" }', "size='big'"),
        ('"t"."a"."b" = { size = nan }', "size=nan"),
        ('"t"."a"."b" = { count = 0 }', "count=0"),
        (LINE.replace("0.01", "0.5"), "at another size"),
    ],
)
def test_a_bad_line_is_named_and_never_overwritten(path, line, words):
    path.write_text(f"{LINE}\n{line}\n", encoding="utf-8")
    with pytest.raises(ValueError, match=f"line 2: .*{words}"):
        update_known(path, {})
    assert line in path.read_text(encoding="utf-8")


def test_comments_outlast_a_rewrite(path):
    path.write_text(f"# top\n\n# above\n{LINE} # beside }}\n", encoding="utf-8")
    update_known(path, {RECORD.key: FailureRecord(*RECORD.key, {"gain": math.inf})})
    entry = LINE.partition(" = ")[0]
    assert (
        path.read_text(encoding="utf-8") == f'# top\n\n# above\n{entry} = {{ "gain" = inf }}  # beside }}\n'
    )


def test_awkward_text_and_secrets_match_after_a_round_trip(path, monkeypatch):
    monkeypatch.setenv("HF_TOKEN", "hf_0123456789abcdefghij")
    learn_secrets()
    call = Call("f", None, [Cell("sm90/ptx", "error", AWKWARD)])
    (failure,) = describe(f"{AWKWARD}\n[hf_0123456789abcdefghij]", [(call, {})])
    assert known(path, failure).covers(failure) and "hf_0123" not in path.read_text(encoding="utf-8")


def test_shards_that_write_at_once_lose_nothing(path):
    records = [FailureRecord(f"t{number}", "sm90/ptx", "error") for number in range(24)]
    with ThreadPoolExecutor(8) as threads:
        list(threads.map(lambda record: update_known(path, {record.key: record}), records))
    assert len(read_known(path).lines) == 24


@pytest.mark.parametrize(
    ("first", "later", "is_covered"),
    [
        ("k (a.py:9) reads past x: at byte 4,000.", "k (a.py:12) reads past x: at byte 4,004.", True),
        ("k (a.py:9) reads past x: at byte 4,000.", "k (a.py:9) writes past x: at byte 4,000.", False),
        ("OSError: /tmp/a1/x.bin Its folder is kept: /tmp/r1", "OSError: /tmp/b2/x.bin", True),
        ("AssertionError: diff: 0.01 ratio: 0.002", "AssertionError: diff: 0.02 ratio: 0.003", True),
        ("AssertionError: diff: 0.01 ratio: 0.002", "AssertionError: diff: 0.01 ratio: 0.2", False),
        ("AssertionError: assert 0.98 > 0.99", "AssertionError: assert 0.5 > 0.99", False),
        ("AssertionError: assert tensor(0.02) < 0.01", "AssertionError: assert tensor(0.03) < 0.01", True),
        ("Failed: Mismatched elements: 3 / 900", "Failed: Mismatched elements: 800 / 900", False),
        ("ValueError: head size 96 is not supported", "ValueError: head size 128 is not supported", False),
        ("ValueError: 3 of 900 are off by 0.1.", "ValueError: 4 of 900 are off by 0.2.", True),
        ("ValueError: 3 of 900 are off by 0.1.", "ValueError: 3 of 900 are off by nan.", False),
        ("ValueError: 0 are lost, 3 of 900 off", "ValueError: 0 are lost, 90 of 900 off", False),
        ("OSError: pid 70 at 0x7f1, line 3", "OSError: pid 9001 at 0x55a, line 40", True),
        ("CompilationError: at 12:4:", "CompilationError: at 50:14:", True),
        ("AssertionError: cosine is 0.99991", "AssertionError: cosine is 0.99985", True),
        ("AssertionError: cosine is 0.99991", "AssertionError: cosine is 0.99", False),
        ("AssertionError: got tensor([0.01, 2.0])", "AssertionError: got tensor([-3.0, 0.2])", True),
        ("it exited with code 3.", "it exited with code 4.", False),
    ],
)
def test_an_error_is_known_by_its_words_and_its_size(path, first, later, is_covered):
    assert all(map(known(path, *error(first)).covers, error(later))) == is_covered


def test_a_second_oversized_kernel_is_new(path):
    def oversized(*names):
        kernels = [
            {"name": name, "place": "a.py:1", "reach": "fails", "why": "it needs 9 bytes"} for name in names
        ]
        return error("on that card, ...", card_kernels=kernels)

    assert list(map(known(path, *oversized("a")).covers, oversized("a", "b"))) == [True, False]


@pytest.mark.parametrize(
    ("test", "modes", "is_mended"),
    [
        (case("t", "close"), ("bounds",), True),
        (case("t", "close"), (), False),
        (case("t", "unavailable"), ("bounds",), False),
        (case("t"), ("bounds",), False),
        (Case("t", "passed", calls=[Call("f", None, [Cell("sm90/ptx", "passed")])]), ("bounds",), False),
    ],
    ids=["checked", "without its mode", "skipped there", "not a target", "with no baseline"],
)
def test_only_a_run_that_could_have_shown_a_failure_mends_it(path, test, modes, is_mended):
    failures = known(path, FailureRecord("t", "sm90/ptx", "differs: f", modes=("bounds",)))
    assert bool(failures.mended(test, [], modes)) == is_mended


def test_a_run_that_only_compiles_mends_a_limit_and_no_assertion(path):
    limit, assertion = "error: gemm: it needs N bytes", "error: AssertionError at check(y)"
    failures = known(path, *(FailureRecord("t", "cpu/as-t4", kind) for kind in (limit, assertion)))
    evidence = {"card_kernels": [{"name": "gemm", "place": "a.py:1", "reach": "compiled"}]}
    test = Case("t", "passed", calls=[Call("f", None, [Cell("cpu/as-t4", "compiles", evidence=evidence)])])
    assert [failure.kind for failure in failures.mended(test, [], ())] == [limit]
