"""Our config: JSON that holds the shapes, the plain part of the continuation, and a checksum."""

import json
import math
import re
from collections.abc import Sequence
from typing import Any, NamedTuple

from tokitai_verify.errors import InputError
from tokitai_verify.frontend.lengths import whole
from tokitai_verify.training.continuation import PLAIN, as_json, require_categories, schema_in
from tokitai_verify.training.paths import name_of
from tokitai_verify.training.schema import Schema
from tokitai_verify.training.tkp1 import Outline
from tokitai_verify.training.values import Shape

FORMAT = 1
SLOT_VECTORS = ("m", "v")
"""Where a record keeps a learner's slots, in their order."""
_FORMAT_KEY, _CHECKSUM_KEY = "tokitai_verify_format", "tokitai_verify_crc32"
_ENDING = re.compile(rf'"{_CHECKSUM_KEY}":"[0-9a-f]{{8}}"}}')
_DIGITS = slice(-10, -2)


class Config(NamedTuple):
    schema: Schema
    continuation: dict[str, Any]
    """The plain categories, and under `learner_state` the learner's counters."""
    metadata: Any

    @property
    def shapes(self) -> dict[str, Shape]:
        saved = self.schema.parameters | self.schema.component_state
        return {name_of(path): shape for path, shape in saved.items()}


def spelled(continuation: dict[str, Any], metadata: Any) -> str:
    fields = {"continuation": continuation, "metadata": metadata}
    return as_json({_FORMAT_KEY: FORMAT, **fields, _CHECKSUM_KEY: "0" * 8}, "the metadata")


def with_checksum(text: str, checksum: int) -> str:
    return f"{text[: _DIGITS.start]}{checksum:08x}{text[_DIGITS.stop :]}"


def parsed(text: str, outlines: Sequence[Outline]) -> Config | None:
    """None for a foreign config. Ours is marked at both ends, so no flipped bit disguises it."""
    marks = text.startswith(f'{{"{_FORMAT_KEY}":'), _ENDING.fullmatch(text[-34:])
    if not any(marks):
        return None
    try:
        fields = json.loads(text)
        if (version := fields[_FORMAT_KEY]) != FORMAT:
            raise InputError(f"its config is of format {version!r:.20}, and only {FORMAT} is known")
        if not all(marks):
            raise ValueError("it does not end in its checksum")
        require_categories(continuation := fields["continuation"], (*PLAIN, "learner_state"))
        config = Config(schema_in(continuation), continuation, fields["metadata"])
        for counter in config.schema.counters:
            whole(continuation["learner_state"][counter], f"the learner's {counter}")
    except (ValueError, LookupError, TypeError, RecursionError) as error:
        raise InputError(f"its config is damaged: {error!r:.200}") from None
    _check_fit(config, outlines)
    return config


def _check_fit(config: Config, outlines: Sequence[Outline]) -> None:
    schema, shapes = config.schema, config.shapes
    if len(schema.slots) > len(SLOT_VECTORS):
        raise InputError(f"a record has room for two slots, and not for {len(schema.slots)}")
    if len(shapes) != len(outlines):
        raise InputError(f"its config has {len(shapes)} shapes, for {len(outlines)} parameters")
    for number, ((name, shape), outline) in enumerate(zip(shapes.items(), outlines, strict=True)):
        if outline.name != name:
            raise InputError(f"parameter {number} is {outline.name!r:.80}, and not {name!r:.80}")
        slots = len(schema.slots) if number < len(schema.parameters) else 0
        for kind, length in outline.lengths.items():
            held = kind in ("weight", "grad", *SLOT_VECTORS[:slots])
            if length != (wanted := math.prod(shape) * held):
                raise InputError(
                    f"the {kind} of {name!r:.80} has {length} elements, which does not fit its "
                    f"shape {[*shape]}: it must have {wanted}"
                )
