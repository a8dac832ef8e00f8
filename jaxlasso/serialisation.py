"""What `jax.export` needs to serialise a function that takes or returns jaxlasso's classes."""

import json
from typing import Any

import jax

from jaxlasso.api.building_blocks import State
from jaxlasso.api.solution import AdaptiveSolution, Solution
from jaxlasso.designs.moments import Moments
from jaxlasso.inference.result import Inference
from jaxlasso.selection.cross_validation import CrossValidation


def register_with_export() -> None:
    """Exported programs name the public paths, so that modules can move."""
    for cls in (Solution, AdaptiveSolution, CrossValidation, Inference, State, Moments):
        jax.export.register_pytree_node_serialization(
            cls,
            serialized_name=f"jaxlasso.{cls.__name__}",
            serialize_auxdata=_encoded,
            deserialize_auxdata=_decoded,
        )


def _encoded(static_fields: Any) -> bytes:
    return json.dumps(static_fields).encode()


def _decoded(encoded: bytes) -> tuple:
    return tuple(json.loads(encoded))
