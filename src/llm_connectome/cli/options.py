"""Options that several commands share, and options made from a settings model."""

import inspect
from collections.abc import Callable
from typing import Annotated, Any

import typer
from pydantic import BaseModel

from llm_connectome.schema.settings import SECOND_NAMES, option

RunName = Annotated[str, typer.Argument(metavar="RUN", help="The run's name.", show_default=False)]
Device = Annotated[str, typer.Option(help="auto, cpu, cuda or cuda:N.")]
WorkerCount = Annotated[int | None, typer.Option(min=1, help="Processes to use. Default: one a core.")]
Ray = Annotated[str | None, typer.Option(metavar="ADDRESS", help="Work on this Ray cluster: HOST:PORT, or auto.")]
NoLoad = Annotated[bool, typer.Option("--no-load", help="Write the run folder, and leave Neo4j alone.")]
_FIRST = ("model", "transcoders", "corpus", "tokens", "layers")


def with_settings[C: Callable[..., None]](*models: type[BaseModel]) -> Callable[[C], C]:
    """Replace a command's `**settings` with an option for each field. The models parse their text."""
    fields = {name: field for model in models for name, field in model.model_fields.items()}

    def parameter(name: str) -> inspect.Parameter:
        field = fields[name]
        flag = field.annotation is bool
        default = "" if flag or field.is_required() or field.default is None else f" Default: {field.default}."
        names = map(option, filter(None, [name, SECOND_NAMES.get(name)]))
        details = typer.Option(*names, help=f"{field.description}{default}", metavar="VALUE")
        annotation = Annotated[bool | None, details] if flag else Annotated[str | None, details]
        return inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=annotation)

    def decorate(command: C) -> C:
        own = list(inspect.signature(command).parameters.values())[:-1]
        names = sorted(fields, key=lambda name: (*_FIRST, name).index(name))
        arguments = [p for p in own if p.default is p.empty]
        others = (p.replace(kind=p.KEYWORD_ONLY) for p in own[len(arguments) :])
        parameters = [*arguments, *map(parameter, names), *others]
        command.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        command.__annotations__ = {p.name: p.annotation for p in parameters}
        return command

    return decorate


def given(settings: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in settings.items() if value is not None}
