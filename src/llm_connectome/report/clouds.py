"""Word clouds of the contexts where hubs and supernodes fire most strongly."""

import re
from collections import Counter
from dataclasses import dataclass

import pandas as pd
from matplotlib.figure import FigureBase
from wordcloud import STOPWORDS, WordCloud

from llm_connectome.errors import ConnectomeError
from llm_connectome.report.charts import Chart, Parts, chart
from llm_connectome.report.panels import FONT, Panel, drawable, wrapped
from llm_connectome.report.runs import RunResults, opened, spread
from llm_connectome.schema.settings import checked_layers

_WORDS, _LAYERS = 35, 6
_DARK = ("#0072B2", "#A84A00", "#00785A", "#333333")


def weighted_words(examples: pd.DataFrame) -> dict[str, float]:
    """Each content word of a context gains the context's activation, once. Without any, the tokens stand in."""
    words, tokens = Counter[str](), Counter[str]()
    for example in examples.itertuples():
        found = re.findall(r"\w[\w'-]*\w", f"{example.before}{example.token}{example.after}".lower())
        words.update(dict.fromkeys((word for word in found if word not in STOPWORDS), abs(example.activation)))
        tokens.update({example.token.strip() or "␣": abs(example.activation)})
    return dict((words or tokens).most_common(_WORDS))


@dataclass
class Cloud:
    title: str
    words: dict[str, float]
    size: tuple[float, float] = (3.7, 2.5)

    def draw(self, figure: FigureBase) -> None:
        cloud = WordCloud(
            FONT,
            width=360,
            height=200,
            scale=2,
            margin=5,
            background_color="white",
            min_font_size=10,
            max_font_size=44,
            prefer_horizontal=1,
            random_state=0,
            color_func=lambda word, **_: _DARK[sum(word.encode()) % len(_DARK)],
        )
        cloud.generate_from_frequencies({drawable(word, 24): weight for word, weight in self.words.items()})
        axes = figure.add_subplot()
        axes.imshow(cloud.to_array())
        axes.set_title(wrapped(self.title, 40), fontsize=9)
        axes.set(xticks=[], yticks=[], xlim=(-25, 745), ylim=(415, -15))
        axes.spines[:].set(visible=True, color="#DDE3E9")

    def data(self) -> pd.DataFrame:
        return pd.DataFrame(self.words.items(), columns=["word", "weight"])


def _cloud(runs: list[RunResults], run: RunResults, layer: int, kind: str, index: int) -> Panel | str:
    features = run.folder.table(layer, "features").to_pandas()
    nodes = run.folder.table(layer, "supernodes").to_pandas() if kind == "supernode" else features
    members = features[features["supernode" if kind == "supernode" else "index"] == index]
    if members.empty:
        return f"Layer {layer} of {run.name} has no {kind} {index}."
    if members["representative"].any():
        members = members[members["representative"]]
    examples = run.folder.strongest_examples(layer).to_pandas()
    if not (words := weighted_words(examples[examples["feature"].isin(members["index"])])):
        return f"{kind.capitalize()} {layer}/{index} of {run.name} has no examples."
    whose = f"{run.name}, " if len(runs) > 1 else ""
    label = drawable(nodes.set_index("index")["label"][index], 36)
    return Cloud(f"{whose}{kind} {layer}/{index}\n“{label}”", words)


@chart("What the hubs fire on", "Figures 7 and 12")
def hub_clouds(runs: list[RunResults]) -> Parts:
    """The feature of highest degree in up to six layers, as LAYER/INDEX with its top tokens. Words from its
    strongest contexts are sized by activation. Labels are computed from tokens, and are nobody's judgement."""
    for run in runs:
        for layer in spread(run.layers, _LAYERS):
            features = run.folder.table(layer, "features", ["index", "degree"]).to_pandas()
            yield _cloud(runs, run, layer, "hub", int(features["index"][features["degree"].idxmax()]))


@chart("What the supernodes fire on", "Figures 7 and 12")
def supernode_clouds(runs: list[RunResults]) -> Parts:
    """The same for a supernode of those layers: the largest whose five top tokens are content words, or else the
    largest of all. The contexts are its representatives'."""
    for run in runs:
        for layer in spread(run.layers, _LAYERS):
            tokens = run.folder.table(layer, "supernodes", ["top_tokens"])["top_tokens"][:50].to_pylist()
            about_something = (n for n, own in enumerate(tokens) if own and all(map(_is_content_word, own[:5])))
            yield _cloud(runs, run, layer, "supernode", next(about_something, 0))


def _is_content_word(token: str) -> bool:
    word = token.strip().lower()
    return word.isalpha() and len(word) > 3 and word not in STOPWORDS


def word_cloud(run: str, layer: int, index: int, *, supernode: bool = False) -> Chart:
    """Of any one feature, or supernode."""
    runs = opened([run])
    checked_layers(run, runs[0].layers, [layer])
    if isinstance(cloud := _cloud(runs, runs[0], layer, "supernode" if supernode else "feature", index), str):
        raise ConnectomeError(cloud)
    return Chart("word_cloud", "Word cloud", "", "", [cloud], [])
