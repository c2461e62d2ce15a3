"""What the `mgmo_nb` on the path offers to programs. `python interface.py > COMMIT.json` freezes a release."""

import importlib
import inspect
import json
import pkgutil
import typing

import typer.main


def parameters(value):
    """Each parameter as `name`, `name=default`, `*name` or `**name`, with `:` before a keyword-only one."""
    try:
        found = inspect.signature(value).parameters.values()
    except (TypeError, ValueError):
        return []
    signs = {"VAR_POSITIONAL": "*", "VAR_KEYWORD": "**", "KEYWORD_ONLY": ":"}
    return [
        signs.get(p.kind.name, "") + p.name + ("" if p.default is p.empty else f"={_plain(p.default)}") for p in found
    ]


def _plain(default):
    return repr(default) if isinstance(default, str | int | float | tuple | None) else "…"


def members(kind):
    """The public methods and attributes that our own classes give `kind`."""
    ours = [base for base in kind.__mro__ if base.__module__.startswith("mgmo_nb")]
    names = {name for base in ours for name in vars(base) if not name.startswith(("_", "model_"))}
    return {name: parameters(getattr(kind, name, None)) for name in sorted(names)}


def names():
    import mgmo_nb

    found = {}
    for module in ["mgmo_nb", *(info.name for info in pkgutil.walk_packages(mgmo_nb.__path__, "mgmo_nb."))]:
        for name in getattr(importlib.import_module(module), "__all__", []):
            value = getattr(importlib.import_module(module), name)
            is_code = inspect.isclass(value) or inspect.isfunction(value)
            found[f"{module}:{name}"] = parameters(value) if is_code else []
            for member, theirs in members(value).items() if inspect.isclass(value) else ():
                found[f"{module}:{name}.{member}"] = theirs
    return found


def flags(app):
    commands = typer.main.get_command(app).commands
    return {name: [flag for p in c.params for flag in (*p.opts, *p.secondary_opts)] for name, c in commands.items()}


def defaults(recipe_class):
    kinds = typing.get_type_hints(recipe_class)
    return {f"{name}.{key}": repr(x.default) for name, kind in kinds.items() for key, x in kind.model_fields.items()}


if __name__ == "__main__":
    from mgmo_nb.experiments.cli import app
    from mgmo_nb.experiments.recipe import Recipe

    parts = {"names": names(), "flags": flags(app), "defaults": defaults(Recipe)}
    lines = {
        part: ",\n".join(f"  {json.dumps(k)}: {json.dumps(v)}" for k, v in rows.items()) for part, rows in parts.items()
    }
    print("{\n" + ",\n".join(f' "{part}": {{\n{text}\n }}' for part, text in lines.items()) + "\n}")
