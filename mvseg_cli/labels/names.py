"""Class names from the names that modellers give to nodes and materials."""

import re

_COUNTER = re.compile(r"([\s_.-]*(?<![0-9x])[0-9]+)+$")
_GENERIC = re.compile(
    r"|(mesh|node|object|obj|geometry|geom|group|root|root ?node|scene|world|model|primitive|shape|component|instance"
    r"|cube|plane|sphere|default|default ?material|material|mat|untitled|chunk)",
    re.IGNORECASE,
)


def class_name(name: str) -> str:
    """`sofa_012` is a sofa. Empty for names that say nothing, such as `Mesh.003`."""
    stripped = _COUNTER.sub("", name.strip()[:200]).strip(" _.-")
    return "" if _GENERIC.fullmatch(stripped) else stripped


def plain_words(name: str) -> str:
    """`BedsideTable_40x40` as `bedside table`."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name)
    return " ".join(word for word in re.split(r"[\W_]+", spaced.casefold()) if word and not word[0].isdigit())
