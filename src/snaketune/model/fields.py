"""The kinds of value that config keys take."""

import json
import os
import re
from collections.abc import Iterator
from typing import Annotated, Any, get_args

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    WithJsonSchema,
    model_validator,
)

from snaketune.errors import BadKey, alternatives
from snaketune.params import is_number, spell
from snaketune.units import parse_duration, parse_size


class Section(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, defer_build=True)

    @model_validator(mode="before")
    @classmethod
    def _known_keys(cls, data: Any) -> Any:
        if not isinstance(data, dict):
            return data
        for key in data:
            if key not in cls.model_fields:
                raise fault((key,), f"unknown key. {cls._fix_for(str(key))}")
        # `key:` with nothing after it, as when its lines are commented out, means the default.
        given = {key: value for key, value in data.items() if value is not None}
        for key, field in cls.model_fields.items():
            if field.is_required() and key not in given:
                example = json.dumps((field.examples or [""])[0])
                raise fault((key,), f"it is missing. Add it, like {key}: {example}.")
        return given

    @classmethod
    def _fix_for(cls, key: str) -> str:
        """Return advice on a key that this section does not have."""
        head, *rest = re.split(r"([.:=])\s*", key, maxsplit=1)
        if rest and head in cls.model_fields:
            separator, tail = rest
            nested = f"{{{tail}: ...}}" if separator == "." else tail
            return f"Write '{head}: {nested}', with a plain space after the colon."
        for name, field in cls.model_fields.items():
            if any(key in inner.model_fields for inner in sections_in(field.annotation)):
                return f"Put it under '{name}'."
        return alternatives(key, cls.model_fields)


def sections_in(annotation: Any) -> Iterator[type[Section]]:
    """Yield the sections that a field of this type can hold."""
    if isinstance(annotation, type) and issubclass(annotation, Section):
        yield annotation
    for argument in get_args(annotation):
        yield from sections_in(argument)


def fault(path: tuple[str | int, ...], message: str) -> ValueError:
    """Return an error at `path` below the current section, in a form that pydantic passes on."""
    return ValueError(BadKey(path, message))


def _text(value: Any) -> Any:
    if isinstance(value, dict):
        raise ValueError("YAML reads text with a first { or a ': ' as a mapping. Put it in quotes.")
    if isinstance(value, list):
        raise ValueError("it is a list. Write one piece of text, in quotes.")
    if isinstance(value, float):  # 2026.10 would come back as 2026.1
        raise ValueError(f"YAML reads it as the number {value}. Put it in quotes.")
    if isinstance(value, str) and "\0" in value:
        raise ValueError("it holds a NUL character. Remove that.")
    if isinstance(value, str) and not value.strip():
        raise ValueError("it is empty. Fill it in, or remove the key.")
    return spell(value) if isinstance(value, int) else value


def _lines(value: Any) -> Any:
    lines = [line for line in listed(value) if line is not None]
    return "\n".join(str(_text(line)) for line in lines if str(line).strip())


def _folder(text: str) -> str:
    """Expand `~` and variables, which would otherwise name a folder in the project."""

    def variable(match: re.Match[str]) -> str:
        name = match[1] or match[2]
        if not os.environ.get(name):
            raise ValueError(f"${name} is not set. Export it, or write the path out.")
        return os.environ[name]

    return os.path.expanduser(re.sub(r"\$(?:([A-Za-z_]\w*)|\{(\w+)\})", variable, text))


def switch(value: Any) -> bool | None:
    """Return whether the value turns a section on or off, or None if it is no such word."""
    if value is None:
        return None
    word = str(value).lower()
    if word in ("true", "yes", "on"):
        return True
    if word in ("false", "no", "off", "none"):
        return False
    return None


def _not_bool(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError(f"{spell(value)} is not a number. Write one.")
    return value


def _word(value: Any) -> Any:
    return value.strip().lower() if isinstance(value, str) else value


def _mode(value: Any) -> Any:
    long = re.fullmatch(r"(min|max)(imi[sz]e|imum)?", str(_word(value)))
    return long.group(1) if long else value


def _count_or_percentage(value: Any) -> Any:
    text = str(value).replace(" ", "")
    if re.fullmatch(r"(\d+(\.\d*)?|\.\d+)%", text) and float(text[:-1]) <= 100:
        return text
    if re.fullmatch(r"\d+", text):
        return int(text)
    if is_number(value) and value >= 0 and value % 1 == 0:
        return int(value)
    raise ValueError(f"got {value!r:.80}. Write a count such as 3, or a percentage such as 5%.")


def listed(value: Any) -> Any:
    return value if isinstance(value, list) else [value]


def _schema(name: str, *examples: Any, kind: Any = "string") -> WithJsonSchema:
    return WithJsonSchema({"$comment": name, "type": kind, "examples": list(examples)})


AnyCase = BeforeValidator(_word)
AsMode = BeforeValidator(_mode)
Text = Annotated[str, BeforeValidator(_text)]
Folder = Annotated[Text, AfterValidator(_folder)]
Paths = Annotated[list[Text], BeforeValidator(listed)]
Lines = Annotated[
    str,
    BeforeValidator(_lines),
    _schema("text or list", "module load cuda", kind=["string", "array"]),
]
Whole = Annotated[int, BeforeValidator(_not_bool)]
Number = Annotated[float, BeforeValidator(_not_bool)]
Duration = Annotated[
    float, BeforeValidator(parse_duration), _schema("duration", "90s", "12h", "12:00:00")
]
Size = Annotated[int, BeforeValidator(parse_size), _schema("size", "500MB", "8GB", "8GiB")]
Tolerance = Annotated[
    int | str,
    BeforeValidator(_count_or_percentage),
    _schema("count or percentage", 3, "5%", kind=["integer", "string"]),
]
