"""No secret from the environment reaches a file that we write, and ordinary text stays as it is."""

import random
import string

import pytest
from _pytest._io.saferepr import saferepr

from pytest_gpuequiv import redaction
from pytest_gpuequiv.redaction import learn_secrets, redact, redact_file

TOKEN = "made-up-Zq7Lw2Xv9Kp4Rn8Tb3Yc6"
LONG = "".join(random.Random(0).choices(string.ascii_letters, k=600))


@pytest.fixture(autouse=True)
def no_secrets_yet(monkeypatch):
    monkeypatch.setattr(redaction, "_names", {})
    monkeypatch.setattr(redaction, "_last_environ", {})


@pytest.mark.parametrize(
    "name",
    [
        "HF_TOKEN",
        "PGPASSWORD",
        "AWS_SECRET_ACCESS_KEY",
        "WANDB_API_KEY",
        "DEPLOY_KEY",
        "GH_PAT",
        "npm_authToken",
    ],
)
def test_a_variable_that_is_named_as_a_secret(name):
    learn_secrets({name: TOKEN})
    assert redact(f"Bearer {TOKEN}, again {TOKEN}") == f"Bearer <{name} hidden>, again <{name} hidden>"


@pytest.mark.parametrize(
    "env",
    [
        {
            "TOKENIZERS_PARALLELISM": "false",
            "MAX_TOKENS": "12345678",
            "PAD_TOKEN": "50256",
            "USE_AUTH": "true",
        },
        {"PWD": "/home/someone", "HF_TOKEN_PATH": "/no/such/token", "SSH_AUTH_SOCK": "/dev/null"},
        {"SORT_KEY": "baseline", "COMPILER_PASSES": "inline,unroll", "GIT_AUTHOR_NAME": "Some One"},
    ],
)
def test_other_variables_are_left(env):
    learn_secrets(env)
    assert redact(repr(env)) == repr(env)


@pytest.mark.parametrize("size", [12, 15, 30, 240])
def test_a_value_that_pytest_shortened(size):
    learn_secrets({"A_TOKEN": LONG})
    assert redact(saferepr(LONG, size + 1)) == "'<A_TOKEN hidden>...<A_TOKEN hidden>'"


def test_every_piece_of_twelve_characters():
    learn_secrets({"A_TOKEN": LONG})
    assert {redact(f"[{LONG[start : start + 12]}]") for start in range(589)} == {"[<A_TOKEN hidden>]"}
    assert redact(LONG[100:111]) == LONG[100:111]


@pytest.mark.parametrize("spell", [str, repr, lambda text: text.replace("\n", "%0A").replace("\\", "%5C")])
def test_a_value_with_escapes(spell):
    learn_secrets({"A_SECRET": "Ab1\nCd2\\Ef3"})
    assert redact(spell("Ab1\nCd2\\Ef3")).strip("'") == "<A_SECRET hidden>"


def test_a_password_that_is_an_ordinary_word():
    learn_secrets({"DB_PASSWORD": "postgres"})
    assert redact("postgres is starting in postgres/data") == "postgres is starting in postgres/data"
    assert (
        redact("db = 'postgres', password=postgres")
        == "db = '<DB_PASSWORD hidden>', password=<DB_PASSWORD hidden>"
    )


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("GET https://me:p@ss@host/a failed", "GET https://me:<password hidden>@host/a failed"),
        (f"https://{TOKEN}@host", "https://<password hidden>@host"),
        ("ssh://git@host:22/a http://host:80/a@b docker://image:1.0@sha256:ab", None),
    ],
)
def test_urls(text, shown):
    assert redact(text) == redact(redact(text)) == (shown or text)


def test_the_password_of_a_url_in_any_variable_is_hidden_on_its_own_too():
    learn_secrets({"INDEX_URL": "https://me:Xy%2F12345z@host/simple"})
    assert redact("auth=('me', 'Xy/12345z') on host") == "auth=('me', '<INDEX_URL hidden>') on host"


def test_a_log_keeps_every_other_byte(tmp_path):
    learn_secrets({"A_TOKEN": TOKEN})
    before = b"\xff\r\n" * (redaction._BLOCK // 3 - 2)  # so that the token lies across two blocks
    (log := tmp_path / "log").write_bytes(before + TOKEN.encode() + b"\r\xc3")
    redact_file(log)
    assert log.read_bytes() == before + b"<A_TOKEN hidden>\r\xc3"


SUITE = """
import os, sys, pytest

def second(): return bool(os.environ.get("NPY_DISABLE_CPU_FEATURES"))
def refuse(token): raise PermissionError(f"{token} was refused")
ECHO = [sys.executable, "-c", "import os, sys; print('sent', os.environ[sys.argv[1]]); sys.exit(int(sys.argv[2]))"]

@pytest.fixture
def long_token(): return os.environ["LONG_TOKEN"]

@pytest.fixture
def late_token(monkeypatch):
    monkeypatch.setenv("LATE_TOKEN", os.environ["HF_TOKEN"][::-1])
    return os.environ["LATE_TOKEN"]

def test_shortened(long_token): assert not second() or long_token == long_token[:300]
def test_set_by_a_fixture(late_token): print(late_token); assert not second()
def test_skip(): pytest.skip(f"{os.environ['HF_TOKEN']} has expired")

@pytest.mark.parametrize("token", [os.environ["HF_TOKEN"]])
def test_id(gpuequiv, token): gpuequiv.run(len, token).assert_equivalent()

def test_function(gpuequiv): gpuequiv.run(refuse, os.environ["HF_TOKEN"]).assert_equivalent()
def test_command(gpuequiv):
    gpuequiv.run_command([*ECHO, "OWN_TOKEN", 1], env={"OWN_TOKEN": os.environ["HF_TOKEN"].upper()})
def test_passing_command(gpuequiv):
    runs = gpuequiv.run_command([*ECHO, "HF_TOKEN", 0], require="sent")
    assert {result.log for result in runs.values()} == {"sent <HF_TOKEN hidden>\\n"}
"""
ENV = {"HF_TOKEN": TOKEN, "LONG_TOKEN": LONG}


def test_no_file_of_a_failing_run_holds_a_secret(project):
    project.write("test_it.py", SUITE)
    views = ["--gpuequiv-record=out/rec", "--gpuequiv-html=out/r.html", "--gpuequiv-markdown=out/r.md"]
    result = project.pytest(
        "--gpuequiv-wrap", "--gpuequiv-archs=cpu", "--junitxml=junit.xml", *views, env=ENV
    )
    outcomes = [test["outcome"] for test in result.report["tests"]]
    assert (outcomes.count("failed"), outcomes.count("passed")) == (4, 2), result
    assert result.outcome("test_id[<HF_TOKEN hidden>]") == "passed"

    written = [*(project.path / "out").rglob("*"), *project.temp.rglob("*.log"), project.temp / "report.json"]
    assert any(path.name == "output.log" for path in written)
    pieces = [TOKEN[-12:], TOKEN[::-1][:12], TOKEN.upper()[-12:], LONG[:8], LONG[-8:], LONG[300:312]]
    for path in filter(lambda path: path.is_file(), written):
        assert [piece for piece in pieces if piece.encode() in path.read_bytes()] == [], path
    junit = (project.path / "junit.xml").read_text()
    assert [piece for piece in pieces[1:] if piece in junit] == []


def test_a_test_whose_id_is_hidden_is_still_found_in_its_recording(project):
    project.write("test_it.py", SUITE)
    flags = ["--gpuequiv-archs=cpu", "-k", "test_id or passing"]
    assert project.pytest(*flags, "--gpuequiv-record=rec", env=ENV).code == 0
    result = project.pytest(*flags, "--gpuequiv-golden=rec", env=ENV)
    assert result.code == 0 and len(result.cells("test_id[<HF_TOKEN hidden>]")) == 4, result


SET_IN_A_TARGET = """
import logging, os, warnings, pytest

def set_token(name):
    os.environ[name] = value = "".join(reversed(name.lower() + "_9Xv4Bn7Tk2Lm"))
    return value

@pytest.fixture
def token():
    yield set_token("FIXTURE_TOKEN")
    del os.environ["FIXTURE_TOKEN"]

def test_skips(token): pytest.skip(f"{token} is refused")
def test_xfails(token): pytest.xfail(f"{token} is refused")
def test_passes(token, record_property):
    print(token); warnings.warn(token); logging.warning(token); record_property("token", token)
def test_function_skips(gpuequiv): gpuequiv.run(lambda: pytest.skip(set_token("WORKER_TOKEN")))
"""


def test_a_secret_that_only_a_target_knows_is_hidden_where_nothing_fails(project):
    project.write("test_it.py", SET_IN_A_TARGET)
    written = "--gpuequiv-record=rec", "--gpuequiv-html=out.html", "--junitxml=out.xml", "--log-file=out.log"
    result = project.pytest("--gpuequiv-wrap", "--gpuequiv-archs=cpu", "-rA", *written)
    assert "<FIXTURE_TOKEN hidden> is refused" in result.out and "<WORKER_TOKEN hidden>" in result.out, result
    files = [*project.path.glob("out.*"), *project.path.glob("rec/**/*.json")]
    for text in [result.out, *(file.read_text() for file in files)]:
        assert "mL2kT7nB4vX9" not in text
