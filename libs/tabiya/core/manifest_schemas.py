"""The fields that readers require of a manifest, depending on its prefix in the store."""

from typing import Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, model_validator


class _Schema(BaseModel):
    model_config = ConfigDict(strict=True, defer_build=True)


class _Named(_Schema):
    name: str


class _Data(_Named):
    content: str


class _Environment(_Schema):
    title: str


class _Spec(_Schema):
    domain: str
    model: _Named
    objective: _Named
    environment: _Environment | None = None


class _Train(_Schema):
    steps: int
    batch_size: int


class _Origin(_Schema):
    seed: int
    spec: _Spec
    train: _Train
    online: dict[str, Any] | None
    data: _Data | None
    start_from: Any = Field(alias="from")

    @model_validator(mode="after")
    def _require_source(self) -> Self:
        if not self.data and not self.spec.environment:
            raise ValueError("it has neither data nor an environment")
        return self


class _Run(_Schema):
    kind: Literal["run"]
    origin: _Origin


class _CheckpointDetails(_Schema):
    step: int
    logs: list[Any]


class _Checkpoint(_Schema):
    kind: Literal["checkpoint"]
    files: list[str] = Field(min_length=1)
    origin: _Origin
    details: _CheckpointDetails


class _DatasetDetails(_Schema):
    domain: str
    summary: dict[str, Any]
    rows: list[int]


class _Dataset(_Schema):
    kind: Literal["dataset"]
    files: list[str]
    details: _DatasetDetails

    @model_validator(mode="after")
    def _require_row_counts(self) -> Self:
        if len(self.details.rows) != len(self.files):
            raise ValueError("details.rows and files differ in length")
        return self


class _InputDetails(_Schema):
    file: str
    bytes: int


class _Input(_Schema):
    kind: Literal["input"]
    details: _InputDetails


class _StudyDetails(_Schema):
    runs: list[dict[str, Any]]


class _Study(_Schema):
    details: _StudyDetails


def validate_required_fields(prefix: str, fields: dict[str, Any]) -> None:
    """Raise ValidationError if the manifest `fields` lack what an object at `prefix` must have."""
    match prefix.split("/"):
        case ["runs", _]:
            _Run.model_validate(fields)
        case ["runs", _, "checkpoints", _]:
            _Checkpoint.model_validate(fields)
        case ["datasets", _]:
            _Dataset.model_validate(fields)
        case ["inputs", _]:
            _Input.model_validate(fields)
        case ["studies", _, _] if fields["kind"] == "study":
            _Study.model_validate(fields)
