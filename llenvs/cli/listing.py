"""`llenvs list`."""

import textwrap

from llenvs.cli.options import Json
from llenvs.cli.output import print_json, print_table


def show(as_json: Json = False) -> None:
    """Show the environments and judge templates."""
    from llenvs import JUDGE_TEMPLATES, environment_registry

    environments = {adapter: environment_registry.names(adapter) for adapter in environment_registry.adapters()}
    templates = {
        name: {
            "verdict": "yes or no" if each.yes_no else "{:g} to {:g}".format(*each.score_range),
            "uses_reference": "{ground_truth}" in each.template,
        }
        for name, each in JUDGE_TEMPLATES.items()
    }
    if as_json:
        return print_json({"environments": environments, "templates": templates})
    for adapter, names in environments.items():
        print(f"Environments of {adapter}", textwrap.indent(textwrap.fill(", ".join(names), 100), "  "), "", sep="\n")
    rows = [(name, each["verdict"], "yes" if each["uses_reference"] else "no") for name, each in templates.items()]
    return print_table("Templates", ["name", "verdict", "uses the reference"], rows)
