"""`connectome trace`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from llm_connectome.cli.options import RunName, given, with_settings
from llm_connectome.cli.output import print_json
from llm_connectome.console import say
from llm_connectome.errors import NoTraceError
from llm_connectome.schema.settings import TraceOptions
from llm_connectome.trace.limits import MAX_TOKENS, check_output, check_text

if TYPE_CHECKING:
    import pandas as pd

    from llm_connectome.trace.result import Trace

_SET = (
    "Set a feature, 3/17=0, or a supernode, s3/2=0, and see what changes. 3/17@5 is one position. Repeat it for more."
)


@with_settings(TraceOptions)
def trace(
    run: RunName,
    text: Annotated[str, typer.Argument(help=f"Up to {MAX_TOKENS} tokens, in quotes.", show_default=False)],
    target: Annotated[
        str | None, typer.Option(metavar="TOKEN", help="Explain this token, and not the likeliest.")
    ] = None,
    changes: Annotated[list[str] | None, typer.Option("--set", metavar="LAYER/INDEX=VALUE", help=_SET)] = None,
    new_tokens: Annotated[int, typer.Option(help="With --set, the length of the continuation.")] = 12,
    output: Annotated[
        Path | None,
        typer.Option("--output", "-o", help="A .json for circuit-tracer's viewer, or a .svg, .png or .pdf."),
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print the pruned graph as JSON.")] = False,
    **options: Any,
) -> None:
    """Show which features lead to the model's prediction after a text, and what changes when you set some."""
    check_text(text)
    if output:
        check_output(output.expanduser())
    from llm_connectome.run import Run

    opened, options, found = Run.open(run), given(options), None
    changed = opened.intervene(text, changes, new_tokens=new_tokens, **options) if changes else None
    try:
        found = opened.trace(text, target=target, **options)
    except NoTraceError as error:
        if output or not changed:
            raise
        say(str(error))
    if found and output:
        found.save(output)
        say(f"Wrote {output}")
    if as_json:
        after = changed and vars(changed) | {"predictions": _rows(changed.predictions)}
        print_json((_as_json(found) if found else {}) | ({"intervention": after} if after else {}))
    else:
        print("\n\n".join(map(repr, filter(None, [found, changed]))))


def _rows(table: "pd.DataFrame") -> Any:
    from llm_connectome.graphdb.values import json_safe

    return json_safe(table.to_dict("records"))


def _as_json(found: "Trace") -> dict[str, Any]:
    tables = {name: getattr(found, name) for name in ("predictions", "groups", "group_edges", "routes")}
    tables |= {"nodes": found.nodes[found.nodes["kept"]], "edges": found.pruned_edges}
    figures = {name: getattr(found, name) for name in ("text", "tokens", "error_share", "routine_share")}
    return figures | {name: _rows(table) for name, table in tables.items()}
