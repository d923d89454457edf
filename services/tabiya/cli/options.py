"""The arguments that several commands share."""

from typing import Annotated

from typer import Argument, Option

from tabiya.core.store import Store, open_store


def _recipes(begun: str) -> list[str]:
    from tabiya.runner.recipe_files import built_in_recipes

    return [name for name in built_in_recipes() if name.startswith(begun)]


Json = Annotated[bool, Option("--json", help="Print one JSON object on stdout.")]
RecipeName = Annotated[
    str,
    Argument(metavar="RECIPE", help="A built-in name, or a TOML file.", autocompletion=_recipes),
]
Model = Annotated[str, Argument(metavar="MODEL", help="RUN, RUN@STEP, or an exported file.")]
Assignments = Annotated[
    list[str] | None, Option("--set", metavar="KEY=VALUE", help="Override the recipe.")
]
Workers = Annotated[
    int | None,
    Option(min=0, max=1024, help="Local workers; by default, one a core. 0 leaves it to your own."),
]
Server = Annotated[str | None, Option(metavar="HOST:PORT", help="Ask this inference server.")]
Gpus = Annotated[int | None, Option(min=0, max=1024, help="By default, every visible GPU.")]
Anchor = Annotated[str | None, Option(metavar="NAME=ELO", help="Fix one player's rating.")]
Seed = Annotated[int, Option(min=0, max=2**63 - 1)]
RunName = Annotated[str | None, Option(help="The run's name; by default, the recipe's.")]
Namespace = Annotated[
    str | None, Option("--namespace", "-n", help="By default, the kube context's, or tabiya.")
]
OnCluster = Annotated[
    str | None, Option("--namespace", "-n", help="Use the store of this Kubernetes namespace.")
]


def chosen_store(namespace: str | None) -> Store:
    if not namespace:
        return open_store()
    from tabiya.core.cluster import Cluster
    from tabiya.runner.cluster.runs import store_of

    return store_of(Cluster(namespace))
