"""Parse XML, and read the children, attributes and text of its elements, with errors that name them."""

from collections.abc import Collection
from xml.etree import ElementTree as ET

from clew.errors import InputError, format_list


def parse_xml(content: bytes) -> ET.Element:
    """Return the root element. Tags have no namespace."""
    try:
        root = ET.fromstring(content)
    except (ET.ParseError, LookupError, ValueError) as error:  # The last two are for unsupported encodings.
        raise InputError(f"this is not valid XML: {error}.") from error
    for element in root.iter():
        element.tag = element.tag.rpartition("}")[2]
    return root


def validate_children(element: ET.Element, tags: Collection[str]) -> None:
    """Raise InputError for a child whose tag is not in `tags`, since ignoring it could change the model."""
    for child in element:
        if child.tag not in tags:
            expected = format_list((f"<{tag}>" for tag in tags), len(tags)) or "only text"
            raise InputError(f"<{child.tag}> is not supported in <{element.tag}>. Expected {expected}.")


def get_child(element: ET.Element, tag: str) -> ET.Element:
    """Return the only child with `tag`."""
    children = element.findall(tag)
    if len(children) != 1:
        raise InputError(f"<{element.tag}> must have one <{tag}>; got {len(children)}.")
    return children[0]


def get_tokens(element: ET.Element, tag: str) -> list[str]:
    """Return the whitespace-separated tokens of the only child with `tag`."""
    child = get_child(element, tag)
    validate_children(child, ())
    return (child.text or "").split()


def get_attribute(element: ET.Element, name: str) -> str:
    value = element.get(name, "").strip()
    if not value:
        raise InputError(f"<{element.tag}> must have the attribute {name}.")
    return value
