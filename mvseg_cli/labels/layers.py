"""The label layers that a scene can have. Their names are spelt here alone; other code asks by subject and role."""

from typing import Literal, NamedTuple

# What a layer's ids stand for.
Subject = Literal["classes", "materials", "instances", "regions"]
# `truth` came with the source, `given` is from the user, and `derived` was computed. Derived labels are never scored.
Role = Literal["truth", "given", "derived"]

INSTANCE = "instance"
SEMANTIC = "semantic"
MATERIAL = "material"
GIVEN = "given"
MACHINE = "machine"
PROPAGATED = "propagated"
REGIONS = "regions"
GIVEN_MATERIAL = "given-material"
PROPAGATED_MATERIAL = "propagated-material"


class Meaning(NamedTuple):
    subject: Subject
    role: Role


# The layers that a source can bring. mvseg's own export has them all.
SOURCE_LAYERS = {
    SEMANTIC: Meaning("classes", "truth"),
    INSTANCE: Meaning("instances", "truth"),
    MATERIAL: Meaning("materials", "truth"),
    GIVEN: Meaning("classes", "given"),
    MACHINE: Meaning("classes", "derived"),
    PROPAGATED: Meaning("classes", "derived"),
    GIVEN_MATERIAL: Meaning("materials", "given"),
    PROPAGATED_MATERIAL: Meaning("materials", "derived"),
    REGIONS: Meaning("regions", "derived"),
}


class LayerNames(NamedTuple):
    """Masks take the source's name where the source has no such labels."""

    source: str
    given: str
    propagated: str


# The subjects that people draw masks of.
DRAWN: dict[Subject, LayerNames] = {
    "classes": LayerNames(SEMANTIC, GIVEN, PROPAGATED),
    "materials": LayerNames(MATERIAL, GIVEN_MATERIAL, PROPAGATED_MATERIAL),
}


class Remapping(NamedTuple):
    layer: str
    default_space: str


# The subjects whose ids have names, and so can be mapped to other names.
REMAPPINGS: dict[Subject, Remapping] = {
    "classes": Remapping("remapped", "ade20k"),
    "materials": Remapping("remapped-material", "dms"),
}
