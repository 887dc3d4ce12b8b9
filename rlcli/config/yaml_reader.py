"""Reading config files as their writers mean them, which YAML 1.1 often does not.

010 is ten, 1e5 is a number, 1:30 and dates are text, None is null, `algo.lr` is `lr` within `algo`,
and no key may come twice.
"""

import re
from pathlib import Path
from typing import Any

import yaml

from rlcli.config.overrides import TEXT_KEYS
from rlcli.errors import UsageError

_INT = re.compile(r"[-+]?\d+(_\d+)*")
_FLOAT = re.compile(r"[-+]?(\d+(_\d+)*\.?\d*|\.\d+)([eE][-+]?\d+)?")
_GROUP = re.compile(r"algo|head|encoder|env|eval|checkpoint|log|env\.kwargs")
# What lies under these keys is passed on as it is, so a dot in a key there does not nest.
_FREE_FORM = re.compile(r"\b(kwargs|wrappers|callbacks|optimizer_options|params|defaults)\b")


def read_yaml(path: Path, kind: str = "a valid config", package: str = "") -> dict[str, Any]:
    """`package` is the key that the file's settings go under."""
    try:
        return _parse(path.read_text("utf-8-sig"), package)
    except UnicodeDecodeError:
        raise UsageError(f"{path} is not UTF-8 text. Save it again as UTF-8.") from None
    except (yaml.YAMLError, OSError, TypeError, ValueError, RecursionError) as error:
        reason = " ".join(str(error).replace('in "<unicode string>",', "at").split())
        raise UsageError(f"{path} is not {kind}: {reason}") from None


def _parse(text: str, package: str) -> dict[str, Any]:
    # Text copied from a web page is laid out with no-break spaces.
    text = re.sub(r"(?m)(^|[:,-])[ \xa0]+", lambda gap: gap[0].replace("\xa0", " "), text)
    root = yaml.compose(text, yaml.SafeLoader)
    if not isinstance(data := _value(root, package) if root else None, dict | None):
        raise ValueError("it must hold lines of the form key: value")
    return data or {}


def _value(node: yaml.Node, key: str) -> Any:
    if isinstance(node, yaml.MappingNode):
        return _mapping(node, key)
    if isinstance(node, yaml.SequenceNode):
        return [_value(item, key) for item in node.value]
    return _scalar(node, key)


def _mapping(node: yaml.MappingNode, parent: str) -> dict[Any, Any]:
    inherited: dict[Any, Any] = {}
    own: dict[Any, Any] = {}
    for key_node, value_node in node.value:
        key, line = str(key_node.value), key_node.start_mark.line + 1
        if key == "<<":  # YAML's merge key
            bases = _value(value_node, parent)
            for base in bases if isinstance(bases, list) else [bases]:
                inherited = dict(base) | inherited
            continue
        if value_node.value == "" and re.search("[:=]", key):
            raise ValueError(f"line {line}: write {key} as key: value, with a colon and a space")
        value = _value(value_node, f"{parent}.{key}".lstrip("."))
        first, *rest = [key] if _FREE_FORM.search(parent) else key.split(".")
        for part in reversed(rest):
            value = {part: value}
        _add(own, int(key) if _INT.fullmatch(key) and not key_node.style else first, value, line)
    return inherited | own


def _add(mapping: dict[Any, Any], key: Any, value: Any, line: int) -> None:
    """Groups of one name are joined, since dotted keys give them piece by piece."""
    if key not in mapping:
        mapping[key] = value
    elif isinstance(mapping[key], dict) and isinstance(value, dict):
        for item in value.items():
            _add(mapping[key], *item, line)
    else:
        raise ValueError(f"line {line}: duplicate key {key}")


def _scalar(node: Any, key: str) -> Any:
    text, mark = node.value, node.start_mark
    if text and key in ("env", "eval.env") and not node.tag.endswith(":null"):
        return {"id": text}
    if text and key in ("algo", "head", "encoder"):
        raise ValueError(f"choose a file under defaults, as in: - override {key}: {text}")
    if not (node.style or mark.buffer[mark.pointer] == "!"):  # neither quoted nor tagged
        if not text and _GROUP.fullmatch(key):  # all its lines are commented out
            return {}
        if key in TEXT_KEYS and not node.tag.endswith(":null"):
            return text
        if _INT.fullmatch(text):
            return int(text)
        if _FLOAT.fullmatch(text):
            return float(text)
        if ":" in text or node.tag.endswith(":timestamp"):
            return text
        if text == "None":
            return None
    return yaml.SafeLoader("").construct_object(node)
