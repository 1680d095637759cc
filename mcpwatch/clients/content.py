"""Turn the content of a tool result into the text and images that a model gets."""

from collections.abc import Callable
from typing import Any

from mcpwatch.clients.events import ModelContent
from mcpwatch.clients.fields import as_text
from mcpwatch.jsontext import Json, compact

# A block's text, and its image in base64.
Described = tuple[str | None, str | None]


def describe_block(block: Json) -> Described:
    """Binary data is never text. `audience` changes nothing, since no client that was tried obeys it."""
    kind = block.get("type")
    resource = block.get("resource")
    source = resource if isinstance(resource, dict) else block
    if isinstance(text := source.get("text"), str):
        return text, None
    mime_type = as_text(source.get("mimeType")) or ""
    data = as_text(source.get("data")) or as_text(source.get("blob"))
    if data and (kind == "image" or mime_type.startswith("image/")):
        return None, data
    if data:
        return f"[{kind}: {mime_type or 'binary data'}]", None
    return compact(block), None


def describe_unless_link(block: Json) -> Described:
    return (None, None) if block.get("type") == "resource_link" else describe_block(block)


def show_content(
    result: Json,
    describe: Callable[[Json], Described],
    prefer_structured: bool = False,
    fall_back: bool = True,
    separator: str = "\n",
) -> ModelContent:
    """The text blocks or `structuredContent`, never both. Other blocks are shown in either case.

    With `fall_back`, the structured form stands in for missing text.
    """
    content = result.get("content")
    structured = result.get("structuredContent")
    blocks = content if isinstance(content, list) else [] if content is None else [content]
    if structured is None:
        return _show_blocks(blocks, describe, separator)
    texts = [block["text"] for block in blocks if _is_text(block)]
    if prefer_structured or (fall_back and not any(texts)):
        shown = _show_blocks([block for block in blocks if not _is_text(block)], describe, separator)
        shown.text = "\n".join(filter(None, (shown.text, compact(structured))))
        shown.other_form_size = sum(map(byte_size, texts))
    else:
        shown = _show_blocks(blocks, describe, separator)
        shown.other_form_size = byte_size(compact(structured))
    return shown


def cut_middle(shown: ModelContent, head: int, tail: int) -> ModelContent:
    """Keep so many characters from each end."""
    dropped = len(shown.text) - head - tail
    if dropped > 0:
        shown.text = f"{shown.text[:head]}\n[{dropped:,} characters cut]\n{shown.text[-tail:]}"
        shown.cut = True
    return shown


def _show_blocks(blocks: list[Any], describe: Callable[[Json], Described], separator: str) -> ModelContent:
    texts, images = [], []
    for block in blocks:
        text, image = describe(block) if isinstance(block, dict) else (as_text(block), None)
        if text is not None:
            texts.append(text)
        if image is not None:
            images.append(image)
    return ModelContent(separator.join(texts), images)


def _is_text(block: Any) -> bool:
    return isinstance(block, dict) and isinstance(block.get("text"), str)


def byte_size(text: str) -> int:
    return len(text) if text.isascii() else len(text.encode(errors="surrogatepass"))
