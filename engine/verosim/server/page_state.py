"""The search page's state, which is stored entirely in its URL."""

from copy import replace
from dataclasses import dataclass, fields
from typing import Any, Self
from urllib.parse import urlencode

import msgspec

from verosim.errors import ParameterError
from verosim.server.request_parser import QueryPairs, parse_json


@dataclass(frozen=True)
class PageState:
    q: str = ""
    like: str = ""
    """The document id for a more-like-this search, which overrides `q`."""
    filter: tuple[str, ...] = ()
    """A conjunction of JSON filters."""
    sort: str = ""
    model: str = "auto"
    syntax: str = "simple"
    preset: str = ""
    page: int = 1

    @classmethod
    def from_query_pairs(cls, pairs: QueryPairs) -> Self:
        """Parse URL parameters. The form submits each model parameter separately, as in `dirichlet.mu=500`."""
        values: dict[str, Any] = {name: text for name, text in pairs if text and name in cls.__annotations__}
        values["filter"] = tuple(dict.fromkeys(text for name, text in pairs if name == "filter"))
        prefix = f"{values.get('model')}."
        settings = [f"{name.removeprefix(prefix)}={text}" for name, text in pairs if text and name.startswith(prefix)]
        if settings:
            values["model"] = f"{values.get('model')}:{','.join(settings)}"
        try:
            values["page"] = msgspec.convert(values.get("page", 1), int, strict=False)
        except msgspec.ValidationError:
            raise ParameterError(f"page must be an integer, got {values['page']!r:.40}") from None
        return cls(**values)

    def build_url(self, **changes: Any) -> str:
        """Return a relative URL for this state with `changes` applied. `page` defaults to 1."""
        state = replace(replace(self, page=1), **changes)
        values = {item.name: value for item in fields(state) if (value := getattr(state, item.name)) != item.default}
        return f"./?{urlencode(values, doseq=True, safe=':,')}".removesuffix("?")

    def build_toggle_url(self, condition: str) -> str:
        """Return a URL that removes the filter `condition` if it is active, and adds it otherwise."""
        other_filters = tuple(text for text in self.filter if text != condition)
        return self.build_url(filter=other_filters if condition in self.filter else (*other_filters, condition))

    def parse_filters(self) -> list[Any]:
        return [parse_json(text, "filter") for text in self.filter]

    @staticmethod
    def encode_filter(field: str, value: Any) -> str:
        return msgspec.json.encode({field: value}).decode()
