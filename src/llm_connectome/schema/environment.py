"""Settings that belong to the machine, not to a run: the CONNECTOME_* variables."""

from pathlib import Path

import platformdirs
from pydantic import Field, SecretStr, field_validator
from pydantic_settings import BaseSettings, SettingsConfigDict

APP = "llm-connectome"


class Environment(BaseSettings):
    model_config = SettingsConfigDict(env_prefix="CONNECTOME_", env_ignore_empty=True, frozen=True)

    home: Path = Field(default_factory=lambda: platformdirs.user_data_path(APP, appauthor=False))
    """Run folders and the local database."""
    cache: Path = Field(default_factory=lambda: platformdirs.user_cache_path(APP, appauthor=False))
    """Neo4j's jars, which every home shares."""
    neo4j_uri: str | None = None
    """Another Neo4j server. Without it, a local one is started."""
    neo4j_username: str = "neo4j"
    neo4j_password: SecretStr | None = None
    neo4j_database: str | None = None
    maven_mirror: str | None = None
    """A Maven repository to take the jars from, in place of Maven Central."""
    api_token: SecretStr | None = None
    """The bearer token that `serve` asks for, and that `connect(url)` sends."""

    @field_validator("home", "cache")
    @classmethod
    def _absolute(cls, path: Path) -> Path:
        return path.expanduser().resolve()
