"""What the user is shown."""


def to_json(contents: object, indent: int | None = None) -> str:
    """Strict JSON. It has no infinity and no NaN, which the error of a mismatch can be, so these become text."""
    import json  # here, since every start of the command loads this module

    return json.dumps(json.loads(json.dumps(contents), parse_constant=str), indent=indent)
