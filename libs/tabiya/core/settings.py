"""Typed settings: checking, overriding, comparing and fingerprinting them."""

import difflib
import hashlib
import json
import re
import tomllib
from collections.abc import Iterable, Iterator, Mapping
from typing import Annotated, Any, Self, get_args

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    ModelWrapValidatorHandler,
    ValidationError,
    model_validator,
)

from tabiya.core.errors import UserError
from tabiya.core.number_checks import find_invalid_numbers
from tabiya.core.redaction import redact_secrets
from tabiya.core.toml_limits import parse_toml, validate_toml_value

_MAX_QUOTED_LENGTH = 200


class Settings(BaseModel):
    model_config = ConfigDict(
        extra="forbid", frozen=True, allow_inf_nan=False, coerce_numbers_to_str=True
    )

    @model_validator(mode="wrap")
    @classmethod
    def _reject_invalid_numbers(cls, raw: Any, validate: ModelWrapValidatorHandler[Self]) -> Self:
        """Refuse booleans for numbers. Strict mode would also refuse the string "8"."""
        settings = validate(raw)
        if invalid := next(find_invalid_numbers(raw, settings), None):
            details: Any = {
                "type": "value_error",
                "loc": invalid.location,
                "input": invalid.value,
                "ctx": {"error": invalid.reason},
            }
            raise ValidationError.from_exception_data(cls.__name__, [details])
        return settings


# A list, or as it is typed after --set: pong, or pong,breakout.
Names = Annotated[
    list[str], BeforeValidator(lambda v: v.strip("[]").split(",") if isinstance(v, str) else v)
]
OneOrMore = Annotated[list[str], BeforeValidator(lambda v: [v] if isinstance(v, str) else v or [])]
# Where pydantic's own words are Python's, and not a recipe's.
_CAUSES = {
    "dict_type": "it is a section, so set one of its keys",
    "model_type": "it is a section, so set one of its keys",
    "list_type": 'it is a list, so put it in brackets, as in ["a", "b"]',
}


def suggest(name: str, known: Iterable[str]) -> str:
    """The cure for a name that is not among `known`."""
    choices = sorted(known)
    if close := difflib.get_close_matches(name.lower(), choices, n=1):
        return f'Did you mean "{close[0]}"?'
    return f"Choose from: {', '.join(choices)}." if choices else "There are none yet."


def parse[S: Settings](kind: type[S], values: Mapping[str, Any], section: str = "") -> S:
    """Checks `values`. `section` is where they stand in a recipe, for the message."""
    try:
        return kind.model_validate(values)
    except ValidationError as error:
        # A misspelt key is also a missing one, and the spelling is the cause.
        problem = min(error.errors(), key=lambda each: each["type"] == "missing")
    path = [str(part) for part in problem["loc"]]
    key = ".".join(filter(None, [section, *path]))
    if problem["type"] == "extra_forbidden":
        raise UserError(f'Unknown setting "{key}". {suggest(path[-1], _keys(kind, path[:-1]))}')
    if problem["type"] == "missing":
        raise UserError(f'The setting "{key}" is missing. Add it to the recipe.')
    cause = _CAUSES.get(problem["type"], problem["msg"]).removeprefix("Value error, ").rstrip(".")
    value = "" if isinstance(problem["input"], dict) else f" = {_format_value(problem['input'])}"
    raise UserError(f'Bad setting "{key}"{value}: {cause}.')


def _format_value(value: Any) -> str:
    """Return `value` for a message, with a boolean in TOML's spelling."""
    return shorten_text(json.dumps(value) if isinstance(value, bool) else repr(value))


def shorten_text(text: str) -> str:
    """Truncate `text` for a message. It is redacted first, since a truncated URL would not be."""
    text = redact_secrets(text)
    return text if len(text) <= _MAX_QUOTED_LENGTH else f"{text[:_MAX_QUOTED_LENGTH]}..."


def _keys(kind: Any, path: list[str]) -> list[str]:
    for part in path:
        if field := kind.model_fields.get(part):  # otherwise an index, or a member of a union
            candidates = (*get_args(field.annotation), field.annotation)
            kind = next((model for model in candidates if hasattr(model, "model_fields")), kind)
    return [field.alias or name for name, field in kind.model_fields.items()]


def override(values: dict[str, Any], assignment: str) -> None:
    """Applies `a.b=value`. The value is TOML; what is not, such as a bare path, is text."""
    key, equals, text = assignment.partition("=")
    if not equals:
        raise UserError(f'"{assignment}" sets nothing. Write it like --set train.steps=100.')
    *sections, name = key.strip().split(".")
    source = f'The setting "{shorten_text(key)}"'
    value = _typed_value(text.strip(), source)
    validate_toml_value(value, source, depth=len(sections) + 1)
    for section in sections:
        values = values.setdefault(section, {})
        if not isinstance(values, dict):
            raise UserError(f'Unknown setting "{key}": "{section}" is a value, not a section.')
    values[name] = value


def _typed_value(text: str, source: str) -> Any:
    """A shell takes the quotes out of ["a", "b"], so [a, b] is that list too."""
    if text in ("True", "False"):
        return text == "True"
    try:
        return parse_toml(f"value = {text}", source)["value"]
    except tomllib.TOMLDecodeError:
        if listed := re.fullmatch(r"\[([^][{}\"']+)]", text):
            items = filter(None, map(str.strip, listed[1].split(",")))
            return [_typed_value(item, source) for item in items]
        return text


def differences(old: Any, new: Any, key: str = "") -> Iterator[str]:
    """({"a": {"b": 1}}, {"a": {"b": 2}}) gives "a.b was 1, now 2"."""
    if isinstance(old, dict) and isinstance(new, dict):
        for name in sorted(old.keys() | new.keys()):
            yield from differences(old.get(name), new.get(name), f"{key}.{name}".lstrip("."))
    elif old != new:
        yield f"{key} was {json.dumps(old)}, now {json.dumps(new)}"


def fingerprint(value: Any) -> str:
    """A short name for any JSON value, whatever the order of its keys."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:24]
