"""Demand from GitHub Actions."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from fleetkeeper.config.fields import Duration, Section, Whole
from fleetkeeper.config.schedulers.base import Address, Identifier, SchedulerDemand, Text

GitHubName = Annotated[str, Field(pattern=r"^\.?[A-Za-z0-9_-][A-Za-z0-9_.-]{0,99}$")]

VAULT_PREFIX = "vault:"
SigningKeyName = Annotated[
    str,
    Field(pattern=rf"^(FLEETKEEPER_SECRET_[A-Z0-9_]{{1,64}}|{VAULT_PREFIX}github-[A-Za-z0-9-]{{1,120}})$"),
]
"""Names an app setting, or a secret in the deployment's vault. No other secret of the vault is in reach."""


class GitHubApp(Section):
    id: Identifier
    installation_id: Identifier
    private_key: SigningKeyName


class GitHubDemand(SchedulerDemand):
    type: Literal["github"]
    address: Address = "https://api.github.com"
    owner: GitHubName
    repositories: Annotated[tuple[GitHubName, ...], Field(min_length=1, max_length=1000)] | None = Field(
        None, description="Whose jobs the pool runs, without the owner. By default, every repository's."
    )
    scope: Literal["organization", "repository"] = Field(
        "organization", description="Where runners register."
    )
    labels: tuple[Text, ...] = Field(min_length=1, max_length=100, description="Every label of a runner.")
    runner_group_id: Identifier = 1
    app: GitHubApp | None = None
    webhook_secret: SigningKeyName | None = None
    public_repositories: bool = Field(True, description="Whether to run the jobs of public repositories.")
    rerun_evicted: bool = Field(
        False, description="Run a job that an eviction killed again, once, on a regular VM."
    )
    poll_interval: Duration = Field(30.0, description="How often to look for jobs whose webhook was lost.")
    poll_budget: Annotated[Whole, Field(ge=100, le=1_000_000)] | None = Field(
        None, description="Calls an hour that polling may use. By default, a third of GitHub's limit."
    )

    @property
    def connected_as(self) -> str | None:
        """What `fleetkeeper github connect` was given, if the pool signs in with that command's App."""
        if self.app is None or not self.app.private_key.startswith(VAULT_PREFIX):
            return None
        if self.scope == "repository" and self.repositories:
            return f"{self.owner}/{self.repositories[0]}"
        return self.owner

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if (self.app is None) == (self.token is None):
            raise ValueError("give either token or app")
        if self.scope == "repository" and len(self.repositories or ()) != 1:
            raise ValueError("scope: repository takes exactly one repository")
        return self
