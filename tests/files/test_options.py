"""Folders, raw binary, and how options find their outputs."""

import numpy as np
import pyarrow as pa
import pytest
from pyarrow import parquet

from pytest_gpuequiv import assert_files_close
from pytest_gpuequiv.cli.main import main
from tests.files.helpers import failure, pair, verdict, write

X = np.linspace(1, 2, 60, dtype="f")


@pytest.fixture
def folders(tmp_path, monkeypatch):
    """Each file of `new` needs an option of its own in order to pass."""
    monkeypatch.chdir(tmp_path)
    pair(tmp_path, "p,v\n2,0.7\n1,0.5\n", "p,v\n1,0.5\n2,0.7\n", "people.csv")
    pair(tmp_path, "edge,v\n1,0.5\n", "edge,v\n1,0.5\n", "edges.csv")
    pair(tmp_path, "e 1.2345\nelapsed 3\n", "e 1.2346\nelapsed 4\n", "logs/run.log")
    pair(tmp_path, np.nextafter(X, 9).tobytes(), X.tobytes(), "field.bin")
    pair(tmp_path, "", "", "errors.log")
    np.save("new/x.npy", X * 1.001), np.save("old/x.npy", X)
    return tmp_path / "new", tmp_path / "old"


ALL = "--key p --ignore-lines elapsed --dtype float32 --for *.npy --rel-l2 0.01"


@pytest.mark.parametrize(
    ("flags", "code", "words"),
    [
        (ALL, 0, "close"),
        (ALL.replace("--key p", ""), 1, "people.csv"),
        (ALL.replace("--ignore-lines elapsed", ""), 1, "logs/run.log"),
        (ALL.replace("--dtype float32", ""), 1, "byte for byte"),
        (ALL.replace("*.npy", "field.bin"), 1, "x.npy"),
        (
            "--for people.csv --key p --for logs --ignore-lines elapsed --for * --ignore x.npy,*.bin",
            0,
            "close",
        ),
        (f"--key q {ALL}", 2, "no output used key='q'"),
        (f"{ALL} --key p", 2, "options for '*.npy': no output used key='p'"),
        (f"{ALL} --for *.h5 --rtol 1", 2, "there are options for '*.h5', but the outputs are"),
        (f"{ALL} --for *.csv --modulus 7", 2, "it applies to arrays of integers"),
        (f"{ALL} --for *.csv", 2, "put its flags after it"),
        (f"--ignore absent {ALL}", 2, "ignore='absent'"),
        (f"--rtol -1 {ALL}", 2, "rtol=-1"),
    ],
)
def test_each_output_gets_the_flags_that_it_can_use(folders, capsys, flags, code, words):
    assert main(["compare", "new", "old", *flags.split()]) == code
    assert words in "".join(capsys.readouterr())


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("x.npy", {"key": "p"}),
        ("x.npy", {"ignore_lines": "a"}),
        ("x.npy", {"shape": 3}),
        ("people.csv", {"mask": True}),
        ("people.csv", {"group_by": "p"}),
        ("logs/run.log", {"key": "p"}),
        ("logs/run.log", {"rtol": {"energy": 0.1}}),
        ("logs/run.log", {"modulus": 7}),
        ("field.bin", {"rtol": 0.1}),
        ("field.bin", {"noise": ["old/field.bin"] * 2}),
    ],
)
def test_an_unused_option_is_an_error_even_for_equal_files(folders, name, options):
    with pytest.raises(ValueError, match=f"no output used {next(iter(options))}"):
        verdict(folders[1] / name, folders[1] / name, **options)


def test_the_config_file_gives_defaults_for_each_output(folders, tmp_path, capsys):
    config = """
    outputs."people*" = {key = "p"}
    outputs."*.log" = {ignore_lines = ["elapsed"]}
    outputs."*.bin" = {dtype = "float32", shape = [-1, 3]}
    outputs."*.npy" = {rel_l2 = 0.01}
    outputs."*.h5" = {ignore = "of/another/test"}
    """
    write(tmp_path / "gpuequiv.toml", config)
    assert main(["compare", "new", "old"]) == main(["compare", "new/x.npy", "old/x.npy"]) == 0
    assert main(["compare", "new", "old", "--rtol", "1e-5"]) == 1
    assert main(["compare", "new/logs", "old/logs", "--ignore-lines", "date"]) == 0
    for old, new, words in (
        ('"p"', '"q"', "config file's options for 'people*'"),
        ("key", "keys", "mean 'key'"),
    ):
        write(tmp_path / "gpuequiv.toml", config.replace(old, new))
        assert main(["compare", "new", "old"]) == 2 and words in capsys.readouterr().err


def test_a_general_and_a_named_tolerance_work_together(tmp_path):
    new, old = pair(tmp_path, "a,b\n1.11,1.55\n", "a,b\n1.01,1.05\n", "t.csv")
    assert verdict(new, old, atol=0.2, outputs={"t.csv": {"atol": {"b": 0.6}}}) == "close"
    assert verdict(new, old, atol=0.05, outputs={"t.csv": {"atol": {"b": 0.6}}}) == "differs"


def test_a_table_is_found_under_any_name(tmp_path):
    table = pa.table({"p": [1, 2], "v": [0.5, 0.7]})
    old = write(tmp_path / "text", "p,v\n2,0.7\n1,0.5\n")
    parquet.write_table(table, tmp_path / "a")
    for name, opener in (("b", pa.ipc.new_stream), ("c", pa.ipc.new_file)):
        with opener(tmp_path / name, table.schema) as writer:
            writer.write_table(table)
    assert [verdict(tmp_path / name, old, key="p") for name in "abc"] == ["identical"] * 3
    files = pair(tmp_path, *(f"name,v\nçéàü,{v}\n".encode("cp1252") for v in ("1.5", "1.50")))
    assert verdict(*files, read={"encoding": "cp1252"}) == "identical"


def test_lines_of_a_table_can_be_ignored(tmp_path):
    files = pair(tmp_path, "name,v\ne,1.5\nelapsed,3\n", "name,v\ne,1.5\nelapsed,4\n", "t.csv")
    assert (verdict(*files), verdict(*files, ignore_lines="^elapsed")) == ("differs", "identical")


def test_folders_pair_by_name_in_natural_order(tmp_path):
    for step in (10, 2, 1):
        new, old = pair(tmp_path, f"t {step + 1}", f"t {step}", f"frame_{step}.xyz")
    write(new.with_name("frame_3.xyz"), "t 3")
    (new.parent / "loop").symlink_to(new.parent)
    message = failure(new.parent, old.parent)
    places = [message.index(f"frame_{step}.xyz") for step in (1, 2, 3, 10)]
    assert places == sorted(places) and "only actual has it" in message
    with pytest.raises(ValueError, match="only one of"):
        verdict(new.parent, old)


def test_folders_with_nothing_in_them_are_no_pass(tmp_path):
    new, old = pair(tmp_path, "", "")
    assert "nothing was compared" in failure(new.parent, old.parent)
    new.unlink(), old.unlink()
    assert "nothing was compared" in failure(new.parent, old.parent)


@pytest.mark.parametrize("content", ["", "\n", "\ufeff", "p,v\n"])
def test_an_empty_table_is_noted_beside_results(tmp_path, content):
    files = pair(tmp_path, content, content, "errors.csv")
    assert "nothing was compared" in failure(*files)
    pair(tmp_path, "p,v\n1,0.5\n", "p,v\n1,0.5\n", "people.csv")
    assert verdict(tmp_path / "new", tmp_path / "old", key="p") == "identical"


def test_the_keys_of_json_lines_have_no_order(tmp_path):
    assert verdict(*pair(tmp_path, '{"a": 1, "b": 2}\n', '{"b": 2, "a": 1}\n', "a.jsonl")) == "identical"


@pytest.mark.parametrize(
    "content",
    ["a,b\n1,2\n3", "a,b\n1,2\n3\n4,5\n", "a,a\n1,2\n", "a,b\n1,nan\n", "a,b\n,\n", "a,b\n1,2\n3,-\n"],
)
def test_equal_bytes_do_not_make_a_faulty_table_sound(tmp_path, content):
    with pytest.raises((ValueError, AssertionError)):
        assert_files_close(*pair(tmp_path, content, content, "a.csv"))


def test_raw_binary(tmp_path):
    wrong = X.copy()
    wrong[31] *= 1.05
    files = pair(tmp_path, wrong.astype(">f4").tobytes(), X.astype(">f4").tobytes(), "field")
    assert "first at offset 125" in failure(*files) and "register_reader" in failure(*files)
    assert "[10, 1]" in failure(*files, dtype=">f4", shape=(-1, 3))
    assert verdict(*files, dtype=">f4", rtol=0.06) == "close"
    for options, words in (
        ({"shape": (7, -1)}, "240 bytes are no array"),
        ({"dtype": "flaot"}, "dtype='flaot'"),
    ):
        with pytest.raises(ValueError, match=words):
            verdict(*files, **{"dtype": "f4"} | options)
    assert "one ends at offset 240" in failure(*pair(tmp_path, X.tobytes() + b"\0", X.tobytes()))


def test_raw_words_modulo_a_prime(tmp_path):
    files = pair(tmp_path, np.array([3, 12], "<u8").tobytes(), np.array([3, 5], "<u8").tobytes())
    assert [verdict(*files, dtype="<u8", modulus=prime) for prime in (7, 11)] == ["close", "differs"]


def test_binary_data_never_passes_for_text(tmp_path):
    """Between words, a space and a tab are the same."""
    no_control_bytes = np.full(50, 1.1, "f").tobytes()
    for start in (no_control_bytes, b"header\n" * 20_000 + b"\0"):
        assert "offset" in failure(*pair(tmp_path, start + b" ", start + b"\t"))
