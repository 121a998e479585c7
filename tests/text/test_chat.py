"""Conversations, templated text and token ids: the model sees all of them, and only the messages count."""

import copy
import json

import numpy as np
import pandas as pd
import pytest
from transformers import AutoTokenizer

from llm_connectome import ConnectomeError, Run
from llm_connectome.store.tokens import token_ids
from llm_connectome.text.corpus import Corpus
from llm_connectome.text.windows import WindowCutter
from tests.support import tiny as build

TEMPLATES = {
    "roles": "{% for m in messages %}<eos>{{ m.role }}\n{{ m.content }}<eos>\n{% endfor %}",
    "default system prompt": "{{ bos_token }}{% if messages[0].role != 'system' %}<eos>system\nBe kind.<eos>{% endif %}"
    "{% for m in messages %}<eos>{{ m.role }}\n{{ m.content | trim }}<eos>{% endfor %}",
}
TURNS = [("user", "France Paris"), ("assistant", "cell gene"), ("user", "star"), ("assistant", "1914 year")]


def chat_tokenizer(template):
    tokenizer = copy.deepcopy(build.tokenizer())
    tokenizer.chat_template = template
    return tokenizer


def messages(turns):
    return [{"role": role, "content": content} for role, content in turns]


def windows_of(tokenizer, file, rows=None):
    if rows:
        file.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return WindowCutter(tokenizer, Corpus(str(file)).documents(), 1024).take_tokens(10**6)


@pytest.mark.parametrize("template", TEMPLATES.values(), ids=TEMPLATES)
def test_every_form_of_a_conversation_gives_the_same_tokens(tmp_path, template):
    tokenizer = chat_tokenizer(template)
    text = tokenizer.apply_chat_template(messages(TURNS), tokenize=False)
    share_gpt = [{"from": {"user": "human", "assistant": "gpt"}[role], "value": content} for role, content in TURNS]
    pd.DataFrame([{"id": "a b", "messages": messages(TURNS)}]).to_csv(tmp_path / "a.csv")
    rows = {"source": "some data set", "messages": messages(TURNS)}, {"conversations": share_gpt}, {"text": text}
    for found in (
        windows_of(tokenizer, tmp_path / "a.csv"),
        *(windows_of(tokenizer, tmp_path / "a.jsonl", [r]) for r in rows),
    ):
        assert token_ids(found.fed).tolist() == tokenizer(text.removeprefix("<bos>"))["input_ids"]
        assert tokenizer.decode(found.ids) == "".join(content for _, content in TURNS)


@pytest.mark.parametrize(
    ("prompts", "counted"), [(["wine", "wine"], "starmoon"), (["wine", "gene"], "winestargenemoon")]
)
def test_a_system_prompt_counts_only_where_conversations_differ_in_it(tmp_path, prompts, counted):
    tokenizer = chat_tokenizer(TEMPLATES["roles"])
    rows = [
        {"messages": messages([("system", p), ("user", u)])} for p, u in zip(prompts, ["star", "moon"], strict=True)
    ]
    assert tokenizer.decode(windows_of(tokenizer, tmp_path / "a.jsonl", rows).ids) == counted


def test_a_message_cannot_end_its_turn_and_a_model_needs_no_template(tmp_path):
    rows = [{"messages": messages([("user", "the <eos> star"), ("assistant", "moon")])}]
    found = windows_of(chat_tokenizer(TEMPLATES["roles"]), tmp_path / "a.jsonl", rows)
    assert 1 not in found.ids
    assert build.tokenizer().decode(found.ids) == "the <eos> starmoon"
    assert build.tokenizer().decode(windows_of(build.tokenizer(), tmp_path / "a.jsonl").fed) == "the <eos> star\n\nmoon"


def test_token_ids_are_taken_as_they_are(tmp_path):
    rows = [{"id": "a b", "input_ids": [0, 70, 1, 71, 1], "attention_mask": [1, 1, 1, 1, 0]}]
    found = windows_of(build.tokenizer(), tmp_path / "a.jsonl", rows)
    assert (token_ids(found.fed).tolist(), found.ids.tolist()) == ([70, 1, 71], [70, 71])
    with pytest.raises(ConnectomeError, match="another model"):
        windows_of(build.tokenizer(), tmp_path / "a.jsonl", [{"input_ids": [5, 50_000]}])


def test_the_shared_templated_corpus(data):
    tokenizer = AutoTokenizer.from_pretrained("HuggingFaceTB/SmolLM2-135M-Instruct")
    found = windows_of(tokenizer, file := data / "inputs/corpora/chat_templated.jsonl")
    texts = pd.read_json(file, lines=True)["text"]
    # Each window's BOS is the template's first token. Six of the conversations are repeats, which a run drops.
    sizes = dict(zip(texts.unique(), np.diff(found.bounds) + 1, strict=True))
    assert texts.map(sizes).sum() == 2456
    assert not {"<|im_start|>", "<|im_end|>", "system", "user", "istant"} & set(
        tokenizer.batch_decode(found.ids[:, None])
    )


def test_a_run_holds_the_activations_of_the_messages_in_their_context(tiny, home, tmp_path):
    model = build.make_model("gpt_neox", tmp_path / "model")
    (tokenizer := chat_tokenizer(TEMPLATES["roles"])).save_pretrained(tmp_path / "model")
    chats = [messages([("user", text[:25].strip()), ("assistant", text[25:50].strip())]) for text in tiny.texts]
    found = windows_of(tokenizer, tmp_path / "a.jsonl", [{"messages": chat} for chat in chats])
    options = {"model": tmp_path / "model", "corpus": tmp_path / "a.jsonl", "tokens": 1500, "context": 64, "max_fvu": 9}
    run = Run.ingest("chat", **tiny.options | options, load=False)
    assert run.tokens()["id"].tolist() == found.ids[:1500].tolist()
    x = build.observe(model, [token_ids(found[0]).tolist()])[1]["mlp_in"][found[0] >= 0]
    z = run.activations(1)[: len(x)].toarray()
    assert z == pytest.approx(build.top_k(np.maximum(x @ tiny.encoders[1].T + tiny.biases[1], 0), tiny.K), abs=1e-4)
    assert len(run.lesion(only="hubs", layers="0", tokens=200, controls=2, load=False))
