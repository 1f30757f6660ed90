"""Builds HTML and SVG as a tree, so that a step's name can only ever be text."""

from __future__ import annotations

from xml.etree.ElementTree import Element

from kfp_resources.errors import printable


def tag(name: str, /, *children: Element | str | None, **attributes: object) -> Element:
    """An element. Its name may end in classes, as in ``div.card``; None is no child.

    >>> from xml.etree.ElementTree import tostring
    >>> tostring(tag("text.name", "<b>", text_anchor="end", x=1 / 3))
    b'<text text-anchor="end" x="0.3" class="name">&lt;b&gt;</text>'
    """
    name, *classes = name.split(".")
    element = Element(name, {k.replace("_", "-"): _spell(v) for k, v in attributes.items()})
    if classes:
        element.set("class", " ".join(classes))
    for child in children:
        if isinstance(child, Element):
            element.append(child)
        elif child and len(element):
            element[-1].tail = (element[-1].tail or "") + printable(child)
        elif child:
            element.text = (element.text or "") + printable(child)
    return element


def _spell(value: object) -> str:
    return f"{value:.1f}" if isinstance(value, float) else str(value)
