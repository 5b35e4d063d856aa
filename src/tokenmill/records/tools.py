"""Converts the definitions of tools to OpenAI's form, whose parameters are a JSON Schema."""

from typing import Any

from tokenmill.records.values import maybe_json, without_keys, without_padding

_TOOL_LAYOUTS = (
    "function", "input_schema", "functionDeclarations", "function_declarations", "toolSpec",
)  # fmt: skip
_STANDARD_KEYS = {"type", "function"}
_JSON_SCHEMA_KEYS = ("parametersJsonSchema", "parameters_json_schema", "inputSchema")
_SCHEMA_KEYS = {
    "any_of": "anyOf", "min_items": "minItems", "max_items": "maxItems",
    "min_length": "minLength", "max_length": "maxLength",
}  # fmt: skip


def normalize_tools(tools: list[dict[str, Any]], are_bare: bool) -> list[dict[str, Any]]:
    """Return tool definitions in OpenAI's form, `{"type": "function", "function": {...}}`.

    The definitions of Gemini, Anthropic and Bedrock are always converted. Others get the wrapper
    only if `are_bare`, which says that the dialect lists functions without one.
    """
    result = []
    for tool in tools:
        if tool.keys() == _STANDARD_KEYS and tool["function"] is not None:
            result.append(tool)
            continue
        if any(key in tool and tool[key] is None for key in _TOOL_LAYOUTS):
            tool = without_padding(tool)
        declared = tool.get("functionDeclarations") or tool.get("function_declarations")
        if declared:
            result += [_wrap_function(function) for function in maybe_json(declared)]
        elif "toolSpec" in tool:
            result.append(_wrap_function(tool["toolSpec"]))
        elif without_padding(tool).keys() == {"cachePoint"}:
            continue
        elif "input_schema" in tool:
            entries = without_keys(tool, "cache_control", "type").items()
            result.append(
                _wrap_function({"parameters" if k == "input_schema" else k: v for k, v in entries})
            )
        elif "function" in tool or not (are_bare or _needs_converting(tool)):
            result.append(tool)
        else:
            result.append(
                _wrap_function(
                    without_keys(tool, "type") if tool.get("type") == "function" else tool
                )
            )
    return result


def _wrap_function(function: Any) -> dict[str, Any]:
    if isinstance(function, dict) and _needs_converting(function):
        function = {
            "parameters" if key in _JSON_SCHEMA_KEYS else key: _json_schema(value)
            for key, value in without_padding(function).items()
        }
    return {"type": "function", "function": function}


def _needs_converting(function: dict[str, Any]) -> bool:
    """Tell whether a function's parameters are under another name, or in Gemini's own schema."""
    has_other_name = any(function.get(key) is not None for key in _JSON_SCHEMA_KEYS)
    return has_other_name or _is_gemini_schema(function.get("parameters"))


def _is_gemini_schema(value: Any) -> bool:
    return isinstance(value, dict) and str(value.get("type")).isupper()


def _json_schema(value: Any) -> Any:
    """Return Gemini's or Bedrock's schema as a JSON Schema, and any other value unchanged."""
    if isinstance(value, dict) and value.keys() == {"json"}:
        return maybe_json(value["json"])
    return _from_gemini_schema(value) if _is_gemini_schema(value) else value


def _from_gemini_schema(schema: Any) -> Any:
    """Turn `{"type": "ARRAY", "items": {"type": "STRING"}}` into the same in lower case.

    Only the schema's own keywords change, and not an `enum` or a property that is called `type`.
    """
    if not isinstance(schema, dict):
        return schema
    result = {_SCHEMA_KEYS.get(key, key): value for key, value in without_padding(schema).items()}
    if isinstance(result.get("type"), str):
        result["type"] = result["type"].lower()
    if isinstance(result.get("properties"), dict):
        result["properties"] = {k: _from_gemini_schema(v) for k, v in result["properties"].items()}
    if "items" in result:
        result["items"] = _from_gemini_schema(result["items"])
    if isinstance(result.get("anyOf"), list):
        result["anyOf"] = list(map(_from_gemini_schema, result["anyOf"]))
    return result
