"""Figures, their data, and the command."""

import json
import shutil
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from llm_connectome import ConnectomeError, report
from llm_connectome.report import page
from llm_connectome.report.charts import picture
from llm_connectome.report.clouds import Cloud, weighted_words
from llm_connectome.report.panels import drawable
from llm_connectome.report.rules import span
from llm_connectome.report.runs import RunResults
from llm_connectome.store.home import Home
from llm_connectome.store.results import all_results

CHARTS = [make for title, makers in page.SECTIONS.items() for make in makers if title != "Controls"]
"""Those need other runs, and are tested with them."""


def test_every_figure_is_written_with_its_data(connectome, study, home, tmp_path):
    out = connectome("report", "whole", "-o", tmp_path / "a.html", "--figures", tmp_path / "f", "--format", "svg").out
    assert "Small world" in out
    for name in ["supernode_map", *(make.__name__ for make in CHARTS)]:
        assert "<svg" in (tmp_path / f"f/{name}.svg").read_text()
        assert len(pd.read_csv(tmp_path / f"f/{name}.csv"))
    results, drawn = all_results(home.open("whole")), pd.read_csv(tmp_path / "f/topology.csv").set_index("panel")
    own = [results[layer, "coactivation"] for layer in range(3)]
    nulls = [found.nulls["configuration"]["modularity"] for found in own]
    assert drawn.loc["Modularity", "y"].tolist() == pytest.approx(
        [n["modularity"] for n in own] + [n.mean for n in nulls]
    )
    assert drawn.loc["Modularity", "high"].tolist()[3:] == pytest.approx([n.mean + 2 * n.sd for n in nulls])
    bands = [found["modularity"] + found["modularity_margin"] for found in own]
    assert drawn.loc["Modularity", "high"].tolist()[:3] == pytest.approx(bands)
    attack = report.percolation("whole").data.query("series == 'degree'")["y"][:51]
    assert attack.tolist() == pytest.approx(np.mean([found.curves["percolation_degree"].y for found in own], axis=0))
    findings = pd.read_csv(tmp_path / "f/findings.csv").set_index("claim")
    at_half = [found.curves["percolation_random"] for found in own]
    assert (len(findings), {curve.x[-1] for curve in at_half}) == (9, {0.5})
    assert f"keeps {span(curve.y[-1] for curve in at_half)} of" in findings["evidence"]["Hub vulnerability"]


def test_several_runs_are_drawn_on_relative_depth(study, tmp_path):
    chart = report.trust("whole", "apart")
    drawn = chart.data.query("panel == 'Sparsity'")
    assert drawn.groupby("series")["x"].apply(list).to_dict() == {"whole": [0, 0.5, 1], "apart": [0, 1]}
    assert all(axes.get_xlabel() and axes.get_ylabel() for axes in chart.figure.axes)
    for suffix, start in ("pdf", b"%PDF"), ("png", b"\x89PNG"):
        chart.save(tmp_path / f"a.{suffix}")
        assert (tmp_path / f"a.{suffix}").read_bytes().startswith(start)


def test_six_long_names_stay_apart_and_inside_the_figure(study):
    runs = [RunResults(Home().open("whole")) for _ in range(6)]
    for number, run in enumerate(runs):
        run.name = f"{'gemma-3-270m-fineweb-edu-' * 2}1M-tokens-v{number}"
    assert set(report.trust(*runs).data["series"]) >= {run.name for run in runs}
    for chart in report.degrees(*runs), report.z_scores(*runs), report.hub_clouds(*runs):
        figure = replace(chart, panels=[chart.panels[0], chart.panels[-1]]).figure
        figure.draw_without_rendering()
        assert all(figure.bbox_inches.padded(0.01).contains(*corner) for corner in figure.get_tightbbox().corners())
        assert all(axes.bbox.height > 1.2 * figure.dpi for axes in figure.axes)


@pytest.mark.parametrize("name", ["single", "apart"])
def test_a_run_without_adjacent_layers_says_what_it_lacks(connectome, study, tmp_path, name):
    connectome("report", name, "-o", tmp_path / "a.html")
    assert "The run has no two adjacent layers." in (tmp_path / "a.html").read_text()
    empty = {"coupling", "effective_coupling", "lesions", "scoreboard", *["layer_inputs"] * (name == "single")}
    assert {make.__name__ for make in CHARTS if not make(name).panels} == empty
    verdicts = report.findings(name).set_index("claim")["verdict"]
    assert verdicts["Coupling is an inverted U"] == verdicts["Modularity rises with depth"] == "too little data"
    assert verdicts["Small world"] != "too little data"
    assert picture(report.supernode_map(name).panels, "svg").count(b"layer ") >= 1
    with pytest.raises(ConnectomeError, match="nothing to draw"):
        report.coupling(name).save(tmp_path / "a.pdf")


def test_only_what_is_missing_is_analysed(connectome, tiny, database, home, tmp_path):
    connectome("ingest", "run", *tiny.arguments, "--layers", 1, "--no-load")
    done = connectome("report", "run", "--stored", "-o", tmp_path / "a.html")
    assert (done.out + done.err).count("analysed") == (tmp_path / "a.html").read_text().count("analysed") == 1
    connectome("analyze", "run", "--only", "topology", "--nulls", 4, "--seed", 7, "--workers", 1)
    shutil.rmtree(home.folder("run") / "activations")
    assert "will take: run about" in connectome("report", "run", "--workers", 1, "-o", tmp_path / "a.html").err
    found = all_results(home.open("run"))[1, "coactivation"]
    assert (found.nulls["configuration"]["clustering"].count, "heat_peaks" in found.values) == (4, True)


def test_nothing_of_the_users_is_overwritten(connectome, study, tmp_path):
    (mine := tmp_path / "topology.csv").write_text("mine")
    (page := tmp_path / "mine.html").write_text("mine")
    assert "is not a report" in connectome.refuses("report", "single", "-o", page)
    assert "should end in .html" in connectome.refuses("report", "single", "-o", mine)
    assert "other things in it" in connectome.refuses(
        "report", "single", "-o", tmp_path / "a.html", "--figures", tmp_path
    )
    assert "is not a file" in connectome.refuses("report", "single", "-o", tmp_path)
    assert "no run named 'x'" in connectome.refuses("report", "single", "x")
    assert mine.read_text() == page.read_text() == "mine"


def test_tokens_are_text_in_plots():
    words = {"$x^$": 3, "</script>": 2, "猫\x1b": 1}
    assert "<!-- $x^$ and $y_$ -->" in picture([Cloud("$x^$ and $y_$", words)], "svg").decode()
    assert [drawable(word) for word in words] == ["$x^$", "</script>", "\\u732b\\x1b"]


def test_a_cloud_weighs_content_words_by_activation():
    examples = pd.DataFrame(
        {"before": ["The Star and the ", "a star, a st"], "token": ["moon", "ar"], "after": ".", "activation": [2, 1]}
    )
    assert weighted_words(examples) == {"star": 3, "moon": 2}
    assert weighted_words(examples.assign(before="", token=" ;")) == {";": 3}


def test_a_report_names_no_local_path(study, tiny):
    assert json.dumps(str(tiny.model_path.parent))[1:-1] not in (study / "all.html").read_text()
