import bz2
import csv
import gzip
import io
import json
import lzma
from collections import Counter
from compression import zstd

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from tokenizers import Tokenizer, decoders, models, normalizers
from transformers import PreTrainedTokenizerFast

from llm_connectome import ConnectomeError
from llm_connectome.files import tables
from llm_connectome.text import documents
from llm_connectome.text.corpus import Corpus, shuffled
from llm_connectome.text.windows import WindowCutter, token_bytes
from tests.support import tiny

TEXTS = ['Café, "quoted"; and\ttabbed', "two\nlines", "NA", "1984", "null"]
ROWS = [{"id": number, "Text": text} for number, text in enumerate([*TEXTS[:2], "", None, "  ", *TEXTS[2:]])]


def delimited(delimiter):
    stream = io.StringIO()
    csv.writer(stream, delimiter=delimiter, lineterminator="\n").writerows([ROWS[0], *map(dict.values, ROWS)])
    return stream.getvalue()


JSON_LINES = "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in ROWS)
TABLES = {
    "lines.jsonl": JSON_LINES,
    "blank-lines.ndjson": JSON_LINES.replace("\n", "\n\n"),
    "lines.json": JSON_LINES,
    "array.json": "\n " + json.dumps(ROWS, indent=2),
    "strings.json": json.dumps(TEXTS),
    "wrapped.json": json.dumps({"version": 1, "data": ROWS}),
    "pandas.json": pd.DataFrame(ROWS).to_json(),
    "commas.csv": delimited(","),
    "semicolons.CSV": delimited(";"),
    "title.csv": "sep=;\nMy corpus;\n\n" + delimited(";"),
    "lone-column.csv": delimited(",").replace("Text", "body", 1),
    "spaced.csv": 'id, text\n1, "Café, ""quoted""; and\ttabbed"\n2, "two\nlines"\n3, NA\n4, 1984\n5, null\n',
    "tabs.tsv": delimited("\t"),
}
SAVINGS = {
    "plain": ("", str.encode),
    "windows": ("", lambda text: text.replace("\n", "\r\n").encode("utf-8-sig")),
    "gzip": (".gz", lambda text: gzip.compress(text.encode("utf-8-sig"))),
    "xz": (".xz", lambda text: lzma.compress(text.encode())),
    "bzip2": (".bz2", lambda text: bz2.compress(text.encode())),
    "zstd in two frames": (".zst", lambda text: zstd.compress(text[:9].encode()) + zstd.compress(text[9:].encode())),
}


def read(path, content=None, **options):
    if content is not None:
        path.write_bytes(content.encode() if isinstance(content, str) else content)
    return [document for _, document in Corpus(str(path), **options).documents()]


@pytest.mark.parametrize("saving", SAVINGS)
@pytest.mark.parametrize("name", [*TABLES, "text.txt", "text.md"])
def test_files_as_people_save_them(tmp_path, name, saving):
    suffix, encode = SAVINGS[saving]
    whole = "\n\n".join(TEXTS)
    assert read(tmp_path / f"{name}{suffix}", encode(TABLES.get(name, whole))) == (TEXTS if name in TABLES else [whole])


def test_parquet(tmp_path):
    assert read(tmp_path / "a.parquet", pd.DataFrame(ROWS).to_parquet()) == TEXTS


@pytest.mark.parametrize("name", ["a.txt", "lines.jsonl", "lines.json", "commas.csv"])
@pytest.mark.parametrize("encoding", ["cp1252", "utf-16", "utf-16-le"])
def test_a_wrong_encoding_is_named_with_its_option(tmp_path, name, encoding):
    content = TABLES.get(name, TEXTS[0]).encode(encoding)
    with pytest.raises(ConnectomeError, match=r"is not utf-8 text.*--encoding"):
        read(tmp_path / name, content)
    assert read(tmp_path / name, encoding=encoding)[0] == TEXTS[0]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.csv", "title,body\nA b,c d\n", "could be the text: 'title', 'body'. Choose with --column"),
        ("a.csv", "text,TEXT\na,b\n", "could be the text: 'text', 'TEXT'"),
        ("a.csv", "text,text\na,b\n", "two columns named 'text'"),
        ("a.csv", "a,b\n1,2\n", "no column of text"),
        ("a.csv", "This file has no header at all.\nSo this is a document.\n", "Add a header line"),
        ("a.csv", "text\nan unquoted, comma\n", "line 2, has 2 cells"),
        ("a.csv", 'text\n"never closed\nmore\n', "line 3"),
        ("a.jsonl", '{"text": "a"}\n{"text": \n', "line 2, is not JSON"),
        ("a.jsonl", '{"text": ["a"]}\n', "is a list"),
        ("a.json", "[{'text': 1}]", "is not JSON"),
        ("a.txt.gz", gzip.compress(b"some text", mtime=0)[:-9], "Cannot read"),
        ("a.txt.zst", zstd.compress(b"some text")[:-3], "Cannot read"),
        ("a.parquet", "not parquet", "Cannot read"),
        ("a.txt", '{"text": "a"}\n', "End its name in .jsonl"),
        ("a.jsonl", '{"id": "a b", "url": "c d", "tag": "e"}\n', "no column of text"),
        ("a.jsonl", '{"prompt": "a b", "answer": "c d"}\n', "'prompt', 'answer'"),
        ("a.jsonl", '{"title": "a b", "paragraphs": ["c d e f"]}\n', "'title', 'paragraphs'"),
        ("a.jsonl", '{"input_ids": [-100, 3]}\n', "no token ids"),
        ("a.pdf", "x", "no text that can be read"),
    ],
)
def test_what_is_unclear_is_refused(tmp_path, name, content, message):
    with pytest.raises(ConnectomeError, match=message):
        read(tmp_path / name, content)


def test_a_named_column(tmp_path):
    assert read(tmp_path / "a.csv", "text,Body\nA,b c\n", column="body") == ["b c"]
    with pytest.raises(ConnectomeError, match="no column 'x'"):
        read(tmp_path / "a.csv", column="x")


def test_folders_and_globs_go_in_name_order(tmp_path):
    folder = tmp_path / "notes [2024]"
    for name in "b.txt", "a.md", "c/d.txt", ".git/e.txt", "f.png":
        (folder / name).parent.mkdir(exist_ok=True, parents=True)
        (folder / name).write_text(name)
    assert read(folder) == ["a.md", "b.txt", "c/d.txt"]
    assert read(tmp_path / "notes*/**/*.txt") == ["b.txt", "c/d.txt"]
    with pytest.raises(ConnectomeError, match="no file or folder"):
        list(Corpus("typo.jsonl").documents())


def fill(folder, *names):
    for name in names:
        (folder / name).parent.mkdir(exist_ok=True, parents=True)
        (folder / name).write_text(f"the text of {name}")
    return folder


def names_in(path, **options):
    return [text.removeprefix("the text of ") for text in read(path, **options)]


def test_a_data_sets_folder_gives_its_training_text_and_says_what_it_left_out(tmp_path, capsys):
    fill(tmp_path, "README.md", "LICENSE.txt", "load.py", "wiki.train.raw", "wiki.test.raw", "valid/part-0.txt")
    assert names_in(tmp_path) == ["wiki.train.raw"]
    said = capsys.readouterr().err
    assert all(name in said for name in ("README.md", "LICENSE.txt", "load.py", "wiki.test.raw", "part-0.txt"))
    assert names_in(tmp_path, split="validation") == ["valid/part-0.txt"]
    assert len(names_in(tmp_path, split="all")) == 3


def test_source_code_links_and_files_named_outright(tmp_path):
    fill(tmp_path, "code/a.py", "code/tests/test_a.py", "code/b.rs", "code/package.json", "far/c.c", "text8")
    (tmp_path / "code/linked").symlink_to(tmp_path / "far")
    (tmp_path / "far/circle").symlink_to(tmp_path / "code")
    assert names_in(tmp_path / "code") == ["code/a.py", "code/b.rs", "far/c.c", "code/tests/test_a.py"]
    assert names_in(tmp_path / "text8") == ["text8"]


def test_articles_are_not_taken_for_splits_or_metadata(tmp_path):
    names = ["sources-of-the-nile.txt", "state.txt", "test-cricket.txt", "train-robbery.txt", "volga.txt"]
    assert names_in(fill(tmp_path, *names)) == names


def test_the_shared_failing_corpora(data, capsys):
    folder = data / "inputs/corpora"

    def texts(name):
        return pd.read_json(folder / name, lines=True)["text"].tolist()

    assert read(folder / "duplicates") == read(folder / "duplicates/data.jsonl") == texts("duplicates/data.jsonl")
    assert read(folder / "repository") == list(dict.fromkeys(texts("repository/data/train.jsonl")))
    assert read(folder / "with_metadata") == [(folder / "with_metadata/a.txt").read_text()]
    said = capsys.readouterr().err
    assert all(name in said for name in ("README.md", "LICENSE", "test.jsonl", "metadata.csv"))
    assert len(read(folder / "saved_dataset")) == 220
    assert len(read(folder / "quote.tsv")) == 2
    assert {type(document) for document in read(folder / "chat_with_source.jsonl")} == {documents.Chat}
    with pytest.raises(ConnectomeError, match=r"'text' in some rows, and in 'content'"):
        read(folder / "mixed.jsonl")


def test_a_huge_text_file_is_read_only_as_far_as_needed_and_a_larger_one_is_refused(tmp_path):
    with (tmp_path / "a.txt").open("wb") as file:
        file.write(b"word " * 300_000)
        file.truncate(500_000_000)
        assert len(next(Corpus(file.name).documents())[1]) == 99_999
        file.truncate(tables.MAX_FILE_BYTES + 1)
    with pytest.raises(ConnectomeError, match="over 1 GiB"):
        read(tmp_path / "a.txt")


@given(st.text("ab \n", max_size=80), st.integers(1, 30))
def test_long_documents_are_cut_at_white_space_however_they_arrive(text, step):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(documents, "MAX_CHARACTERS", 8)
        parts = list(documents.cut_long([text]))
        assert parts == list(documents.cut_long(text[start : start + step] for start in range(0, len(text), step)))
    assert all(0 < len(part.strip()) <= len(part) <= 8 for part in parts)
    assert "".join("".join(parts).split()) == "".join(text.split())
    if all(len(word) < 8 for word in text.split()):
        assert [word for part in parts for word in part.split()] == text.split()


def test_shuffling_draws_from_the_whole_corpus_in_any_amount_of_memory():
    texts = [(number, f"{number:02}") for number in range(20)]
    order = list(shuffled(lambda: iter(texts), 1))
    assert sorted(order) == texts != order
    assert list(shuffled(lambda: iter(texts), 1, room=7)) == order
    firsts = Counter(next(shuffled(lambda: iter(texts), seed, room=7)) for seed in range(1000))
    assert min(firsts[text] for text in texts) > 25


@given(st.integers(1, 900), st.integers(2, 70))
def test_windows_meet_the_budget_and_never_join_documents(tokens, context):
    texts = tiny.documents(8)
    found = WindowCutter(tiny.tokenizer(), enumerate(texts), context).take_tokens(tokens)
    assert [found[window].tolist() for window in range(len(found))] == tiny.windows(texts, tokens, context)


def test_text_that_spells_a_special_token_is_text_and_bytes_spell_the_text():
    text = "a<bos> 猫 <eos>🙂 \\ \x00\xad"
    ids = WindowCutter(tiny.tokenizer(), enumerate([text]), 99).take_tokens(99).ids.tolist()
    assert not set(ids) & {0, 1}
    assert b"".join(map(token_bytes(tiny.tokenizer(), ids).get, ids)).decode() == text


def test_a_sentencepiece_vocabulary_keeps_its_spaces_and_bytes():
    """As Llama and Gemma have it: ▁ for a space, which decoding drops at the start, and <0xNN> for bytes."""
    pieces = ["<s>", "▁", "a", "▁a", "b", *(f"<0x{byte:02X}>" for byte in range(256))]
    core = Tokenizer(models.BPE({piece: id_ for id_, piece in enumerate(pieces)}, [("▁", "a")], byte_fallback=True))
    core.normalizer = normalizers.Sequence([normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")])
    steps = [decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse(), decoders.Strip(" ", 1, 0)]
    core.decoder = decoders.Sequence(steps)
    tokenizer = PreTrainedTokenizerFast(tokenizer_object=core, bos_token="<s>")
    ids = WindowCutter(tokenizer, enumerate(["ab a 猫\n<s>"]), 99).take_tokens(99).ids.tolist()
    assert b"".join(map(token_bytes(tokenizer, ids).get, ids)).decode() == " ab a 猫\n<s>"
    assert 0 not in ids
