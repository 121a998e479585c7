import pytest

from llm_connectome import ConnectomeError
from llm_connectome.files.presets import with_preset
from llm_connectome.schema.settings import RunSettings, check_run_name, validated


def settings(**values):
    return validated(RunSettings, {"model": "m", "transcoders": "t", "corpus": "c", **values})


@pytest.mark.parametrize("text", ["1500000", "1500k", "1.5M", "1.5m", "1,500,000", "1_500_000", " 1.5 M ", "1.5e6"])
def test_token_counts(text):
    assert settings(tokens=text).tokens == 1_500_000


@pytest.mark.parametrize("text", ["", "0", "-5", "1.500", "1,5M", "1,500k", "0.0001k", "lots", "2b", "nan"])
def test_unclear_token_counts_are_refused(text):
    with pytest.raises(ConnectomeError, match="--tokens"):
        settings(tokens=text)


@pytest.mark.parametrize(("text", "layers"), [("2-3", (2, 3)), ("7, 0,4", (0, 4, 7)), ("1,0-2", (0, 1, 2)), (0, (0,))])
def test_layers(text, layers):
    assert settings(layers=text).layers == layers


@pytest.mark.parametrize("text", ["", "3-2", "-1", "a", "1,,2", "0-99999999999"])
def test_bad_layers(text):
    with pytest.raises(ConnectomeError, match="--layers"):
        settings(layers=text)


@pytest.mark.parametrize("name", ["../x", "a/b", "", ".", ".x", "x.", "a b", "x\n", "é", "-x", "x" * 65])
def test_unsafe_run_names(name):
    with pytest.raises(ConnectomeError, match="cannot name a run"):
        check_run_name(name)


def test_the_default_density_keeps_the_mean_degree():
    assert [settings().density_at(width) for width in (16_384, 4096, 8)] == [0.001, 0.004, 1]


@pytest.mark.parametrize("preset", ["gemma-3-270m", "gemma-3-1b"])
def test_an_option_overrides_a_preset_with_what_describes_it(preset):
    paper = validated(RunSettings, with_preset(preset, {}))
    assert (paper.tokens, paper.corpus_config) == (1_000_000, "sample-10BT")
    mine = validated(RunSettings, with_preset(preset, {"corpus": "mine.txt", "tokens": "5k"}))
    assert (mine.corpus, mine.tokens, mine.corpus_config, mine.split) == ("mine.txt", 5000, None, None)
    assert mine.examples_corpus == paper.examples_corpus


def test_a_users_preset(tmp_path):
    (tmp_path / "text.txt").touch()
    file = tmp_path / "mine.toml"
    file.write_bytes(b'\xef\xbb\xbfmodel = "org/m"\r\ncorpus = "text.txt"\r\nlayers = [1, 2]\r\ndensty = 1\r\n')
    values = with_preset(str(file), {"transcoders": "t"})
    assert (values["model"], values["corpus"]) == ("org/m", str(tmp_path / "text.txt"))
    with pytest.raises(ConnectomeError, match="no setting 'densty'"):
        validated(RunSettings, values)
    with pytest.raises(ConnectomeError, match="gemma-3-1b, gemma-3-270m"):
        with_preset("gemma", {})
