from dataclasses import dataclass
from typing import Annotated, Any, Literal

import pytest
from pydantic import BaseModel, Field

from tabiya.core.errors import UserError, failure_of
from tabiya.core.settings import Settings, parse


class PlainModel(BaseModel):
    size: int = 0


@dataclass
class PlainDataclass:
    size: int = 0


class Circle(Settings):
    shape: Literal["circle"]
    radius: float = 1


class Square(Settings):
    shape: Literal["square"]


class PluginSettings(Settings):
    count: int = 0
    rate: float = 0
    limit: Annotated[int, Field(ge=0)] | None = None
    sizes: list[int] = Field(default_factory=list)
    pair: tuple[float, float] = (0, 0)
    unique: frozenset[int] = frozenset()
    weights: dict[str, float] = Field(default_factory=dict)
    names_or_count: list[str] | int = 0
    rank: Literal[1, 2] = 1
    start: int = Field(default=0, alias="from")
    model: PlainModel | None = None
    record: PlainDataclass | None = None
    figure: Circle | Square | None = Field(default=None, discriminator="shape")
    circles: list[Circle] = Field(default_factory=list)
    flag: bool = False
    flag_or_count: bool | int = 0
    options: dict[str, Any] = Field(default_factory=dict)


@pytest.mark.parametrize(
    ("values", "key"),
    [
        ({"count": True}, "count"),
        ({"rate": False}, "rate"),
        ({"limit": True}, "limit"),
        ({"sizes": [2, True]}, "sizes.1"),
        ({"pair": [0.5, False]}, "pair.1"),
        ({"unique": [2, True]}, "unique.1"),
        ({"weights": {"a": True}}, "weights.a"),
        ({"names_or_count": True}, "names_or_count"),
        ({"rank": True}, "rank"),
        ({"from": True}, "from"),
        ({"model": {"size": True}}, "model.size"),
        ({"record": {"size": True}}, "record.size"),
        ({"figure": {"shape": "circle", "radius": True}}, "figure.circle.radius"),
    ],
)
def test_boolean_is_refused_for_a_number(values, key):
    with pytest.raises(UserError, match=f'Bad setting "plugin.{key}" = (true|false)'):
        parse(PluginSettings, values, "plugin")


def test_numeric_strings_and_declared_booleans_are_accepted():
    numbers = {"count": "8", "rate": "0.5", "sizes": ["1", 2.0]}
    flags = {"flag": True, "flag_or_count": True, "options": {"a": True, "b": 10**30}}
    settings = parse(PluginSettings, numbers | flags)
    assert (settings.count, settings.rate, settings.sizes) == (8, 0.5, [1, 2])
    assert settings.flag is True
    assert settings.flag_or_count is True
    assert settings.options == {"a": True, "b": 10**30}
    assert PluginSettings.model_validate_json(settings.model_dump_json(by_alias=True)) == settings


@pytest.mark.parametrize("values", [{"count": 2**63}, {"count": "9" * 22}, {"sizes": [-(10**22)]}])
def test_integer_beyond_64_bits_is_refused(values):
    with pytest.raises(UserError, match="at most 9,223,372,036,854,775,807"):
        parse(PluginSettings, values)


def test_unknown_key_in_a_list_of_sections_gets_a_suggestion():
    with pytest.raises(UserError, match='Did you mean "radius"'):
        parse(PluginSettings, {"circles": [{"shape": "circle", "radios": 1}]})


def test_long_value_is_redacted_before_it_is_truncated():
    with pytest.raises(UserError, match="Bad setting") as raised:
        parse(PluginSettings, {"count": f"https://user:{'hunter2' * 50}@host/{'a' * 5000}"})
    assert "hunter2" not in str(raised.value)
    assert len(str(raised.value)) < 400


@pytest.mark.parametrize("error_class", [UserError, OSError])
def test_serialized_failure_has_no_password(error_class):
    failure = failure_of(error_class("Cannot reach redis://:a/b@host:6379/0"), "trainer")
    assert "redis://***@host:6379/0" in failure["error"]
