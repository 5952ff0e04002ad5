"""A pool's `tags`, by which its cost is reported. As in Azure, a tag's name matches in any letter case."""

from typing import Annotated

from pydantic import AfterValidator, Field

from fleetkeeper.common.tags import tag_value

MAX_TAGS = 20


def _distinct(tags: dict[str, str]) -> dict[str, str]:
    names = [name.lower() for name in tags]
    if twice := next((name for name in tags if names.count(name.lower()) > 1), None):
        raise ValueError(f"{twice} is given twice, in another letter case")
    return {name: tag_value(value) for name, value in tags.items()}


Tags = Annotated[
    dict[
        Annotated[str, Field(pattern=r"^[A-Za-z0-9][A-Za-z0-9_./-]{0,63}$")],
        Annotated[str, Field(max_length=256)],
    ],
    Field(max_length=MAX_TAGS, description="Such as team: web. `fleetkeeper cost` reports by them."),
    AfterValidator(_distinct),
]
