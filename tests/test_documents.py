import contextlib
import copy
import gzip
import io
import json
import os
import zipfile
from pathlib import Path

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from kfp_resources import ResourceError
from kfp_resources.cli.plan import read_parameters
from kfp_resources.files.documents import MAX_BYTES, parse_document, parse_documents
from kfp_resources.files.packages import dump_yaml, read_package, write_whole

RELEASED = Path(__file__).parent.parent / "test_data" / "released"
PARAMETERS = {"memory": "1e9", "cpu": "1.10", "id": "010", "city": "Zürich 🙂", "items": "[1.50,2]"}
AS_YAML = "memory: 1e9\ncpu: 1.10\nid: 010\ncity: Zürich 🙂\nitems: [1.50, 2]\n"
AS_JSON = '{"memory": 1e9,\n"cpu": 1.10, "id": "010", "items": [1.50, 2],\n"city": %s}'
AS_JSON %= json.dumps(PARAMETERS["city"])

scalars = st.one_of(st.none(), st.booleans(), st.integers(-(10**20), 10**20), st.text())
data = st.recursive(
    scalars, lambda inner: st.lists(inner) | st.dictionaries(st.text("ab1. "), inner)
)


@pytest.mark.parametrize("text", [AS_YAML, AS_JSON], ids=["yaml", "json"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be", "utf-32"])
@pytest.mark.parametrize("old, new", [("", ""), ("\n", "\r\n"), (": ", ":\t"), ("\n", "\t\n\t\n")])
def test_a_parameter_file_reads_the_same_however_it_was_saved(text, encoding, old, new, tmp_path):
    (tmp_path / "p").write_bytes(text.replace(old, new).encode(encoding))

    assert read_parameters(tmp_path / "p") == PARAMETERS


def aliases(levels):
    lines = [f"a{i}: &a{i} [{', '.join([f'*a{i - 1}'] * 9)}]" for i in range(1, levels)]
    return "\n".join(["a0: &a0 [x]", *lines])


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        (b"a: 1\na: 2", "the key 'a' is given twice"),
        (b"a:\n\t- 1", "line 2: .* Indent with spaces"),
        (b"a: 1\n---\nb: 2", "a second document"),
        (b"a: 1\nb: caf\xe9", "line 2: the text is not UTF-8"),
        (b"a: {{x}}", "quote text that starts with {"),
        (b"```yaml\na: 1\n```", "Remove the Markdown fence"),
        ("a:\xa01\nb: 2".encode(), "no-break space"),
        (b'// mine\n{\n"a": 1}', "Remove the // comment"),
        (b"", "is empty"),
        (b"a:", "no value for 'a'"),
        (b"- a", "Write one `name: value` a line"),
        (b"a: &a [*a]", "recursive"),
        (b"a: " + b"[" * 100_000, "nesting"),
        (b"a: [" + b"1," * 5_000_001, "limit of 5,000,000 values"),
        (aliases(30).encode(), "aliases expand past the limit"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_bad_file_gets_its_cause(content, expected, tmp_path):
    (tmp_path / "p").write_bytes(content)

    with pytest.raises(ResourceError, match=expected):
        read_parameters(tmp_path / "p")


def test_aliases_and_merges_work():
    assert parse_document("a: &x {b: 1}\nc: {<<: *x, d: 2}", "") == {
        "a": {"b": 1},
        "c": {"b": 1, "d": 2},
    }


def test_an_anchor_can_be_defined_again():
    assert parse_document("[&x 1, *x, &x 2, *x]", "") == [1, 1, 2, 2]


def test_json_keeps_the_characters_that_end_a_line_in_yaml():
    value = {"note": "a\x85b\u2028c\x7f\\ud83d\\ude42"}

    assert parse_document(json.dumps(value, ensure_ascii=False), "") == value


@given(data)
def test_what_is_written_reads_back(value):
    text = dump_yaml([value])

    assert parse_document(text, "") == yaml.load(text, yaml.CSafeLoader) == [value]


@given(st.text("a1:-[]{},&*<'\"\n\t #|>!?\\u", max_size=25))
def test_any_text_is_read_or_refused(text):
    with contextlib.suppress(ResourceError):
        json.dumps(parse_document(text, ""))


def zipped(files):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return buffer.getvalue()


@pytest.mark.parametrize(
    ("make", "expected"),
    [
        (lambda: zipped({"pipeline.yaml": bytes(MAX_BYTES + 1)}), "unpacked, is too large"),
        (lambda: gzip.compress(bytes(MAX_BYTES + 1), 1), "unpacked, is too large"),
        (lambda: zipped({"a.yaml": "", "b.yaml": ""}), "holds 2 YAML files"),
        (lambda: zipped({"pipeline.yaml": "a: 1"})[:40], "cannot be unpacked"),
        (lambda: gzip.compress(b"a: 1"), "cannot be unpacked"),
    ],
)
def test_a_bad_package_gets_its_cause(make, expected, tmp_path):
    (tmp_path / "p").write_bytes(make())

    with pytest.raises(ResourceError, match=expected):
        read_package(tmp_path / "p")


def test_a_pipe_is_written_to_and_not_replaced(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    with os.fdopen(os.open(pipe, os.O_RDONLY | os.O_NONBLOCK), "rb") as reader:
        write_whole(b"a: 1", pipe)

        assert (reader.read(), pipe.is_fifo()) == (b"a: 1", True)


# Go reads each of these as a boolean, a number or a date if it has no quotes.
WORDS = ["on", "y", "No", "010", "08", "0x1F", "0o7", "1_000", "+1", "1e9", "1e-05", ".5", "1."]
WORDS += [".inf", "1.0e+999", "2001-02-03", "2001-02-03T04:05:06Z", "1:30", "1" + "0" * 40]


@pytest.mark.parametrize("word", [*WORDS, "1.0", "1.0e-05", "-7", "true", "null"])
def test_a_package_keeps_its_quotes_and_gains_none(word):
    text = f"bare: {word}\nquoted: '{word}'\nkeys:\n- {word}: 1\n- '{word}': 2\n"
    [document] = parse_documents(text, "")

    assert dump_yaml(copy.deepcopy(document)) == text


@pytest.mark.parametrize("word", WORDS)
def test_a_word_on_which_readers_differ_is_text_to_us(word):
    assert parse_documents(f"a: {word}", "") == [{"a": word}]


@pytest.mark.parametrize(
    ("text", "written"),
    [
        ('{"a": 1e-05, "b": 1e+21, "c": "1e-05"}', "a: 1.0e-05\nb: 1.0e+21\nc: '1e-05'\n"),
        ("a: !!int '1'\nb: !!str 1", "a: 1\nb: '1'\n"),
        ("'<<': {a: 1}", "'<<':\n  a: 1\n"),
    ],
)
def test_a_package_keeps_its_types(text, written):
    assert dump_yaml(*parse_documents(text, "")) == written


@pytest.mark.parametrize("style", [None, "|", ">", '"'])
@pytest.mark.parametrize(
    "value", ["word " * 500, " a\n\tb\n\n", "\n", "a \nb", "a\r\nb", "a\n\t\nb", "a\x85\u2028\n🙂"]
)
def test_a_package_keeps_long_and_multi_line_text(value, style):
    text = dump_yaml(*parse_documents(yaml.safe_dump({"a": value}, default_style=style), ""))

    assert yaml.safe_load(text) == {"a": value}


@pytest.mark.parametrize("path", sorted(RELEASED.glob("*/*.yaml")), ids=lambda path: path.name)
def test_a_stored_package_is_written_as_it_was_read(path):
    text = read_package(path)
    written = "---\n".join(map(dump_yaml, parse_documents(text, "")))

    assert list(yaml.safe_load_all(written)) == list(yaml.safe_load_all(text))


def test_changing_what_an_alias_gave_changes_only_that_place():
    [document] = parse_documents("a: &x {b: [1]}\nc: *x", "")
    document["c"]["b"].append(2)

    assert document == {"a": {"b": [1]}, "c": {"b": [1, 2]}}
