"""Commands for runs on Kubernetes: submit, status, logs and cancel."""

from collections.abc import Iterator
from typing import Annotated

from typer import Argument, Option, Typer

from tabiya.cli.options import Assignments, Json, Namespace, RecipeName, RunName
from tabiya.cli.printing import Result, emit, outcome_text, program, table
from tabiya.core.errors import printable
from tabiya.core.store import check_name, open_store

commands = Typer()
Run = Annotated[str, Argument(metavar="RUN")]


@commands.command()
def submit(
    recipe: RecipeName,
    name: RunName = None,
    assignments: Assignments = None,
    image: Annotated[str | None, Option(help="For the runner and the trainer.")] = None,
    nodes: Annotated[int | None, Option(min=1, max=1024, help="The trainer's Pods.")] = None,
    gpus: Annotated[int | None, Option(min=0, max=64, help="On each node.")] = None,
    namespace: Namespace = None,
    as_json: Json = False,
) -> None:
    """Run a recipe or a study on Kubernetes, with its local files uploaded. Again, it resumes."""
    from tabiya.core.cluster import Cluster
    from tabiya.runner.cluster.submit import submit
    from tabiya.runner.recipe_files import recipe_name
    from tabiya.runner.sweep import load_work

    name, work = check_name(name or recipe_name(recipe)), load_work(recipe, assignments or [])
    emit(submit(Cluster(namespace), work, name, image, nodes, gpus), as_json, _submitted_text)


@commands.command()
def status(
    run: Annotated[str | None, Argument(metavar="[RUN]")] = None,
    namespace: Namespace = None,
    as_json: Json = False,
) -> None:
    """Say how the submitted runs are doing."""
    from tabiya.core.cluster import Cluster
    from tabiya.runner.cluster.runs import status

    emit(status(Cluster(namespace), run), as_json, _status_text)


@commands.command()
def logs(
    run: Run,
    follow: Annotated[bool, Option("--follow", "-f", help="Until the run ends.")] = False,
    node: Annotated[int | None, Option(min=0, help="This trainer Pod's, not the runner's.")] = None,
    namespace: Namespace = None,
    as_json: Json = False,
) -> None:
    """Print a submitted run's log."""
    from tabiya.core.cluster import Cluster
    from tabiya.runner.cluster.runs import logs

    lines = logs(Cluster(namespace), run, node, follow)
    if as_json:
        emit({"run": run, "lines": list(lines)}, as_json)
    for line in lines:
        print(printable(line), flush=True)


@commands.command()
def cancel(run: Run, namespace: Namespace = None, as_json: Json = False) -> None:
    """Stop a submitted run and remove its Pods. What it has stored stays."""
    from tabiya.core.cluster import Cluster
    from tabiya.runner.cluster.runs import cancel

    emit(cancel(Cluster(namespace), run), as_json)


@commands.command(hidden=True)
def submitted() -> None:
    """Be the runner that `submit` asked for."""
    from tabiya.core.cluster import choose_namespace
    from tabiya.core.metrics import serve_metrics
    from tabiya.core.uploads import download
    from tabiya.runner.cluster.submission import Submission, unpack
    from tabiya.runner.run import run_work

    serve_metrics("runner")
    submission, store = Submission.of_this_pod(), open_store(wait=True)
    for file in submission.files:
        download(store, file)
    result = run_work(store, unpack(submission.work), submission.run)
    emit(result, False, outcome_text)
    print(f"For the report, run: tabiya report {submission.run} -n {choose_namespace(None)}")


def _submitted_text(result: Result) -> Iterator[str]:
    which = f"{result['run']} -n {result['namespace']}"
    yield f'Submitted "{result["run"]}". It needs nothing more from this machine.'
    yield from (f"  {program()} {verb} {which}" for verb in ("status", "logs -f", "report"))


def _status_text(result: Result) -> Iterator[str]:
    rows = [
        (
            run["run"],
            run["state"],
            "" if run["step"] is None else f"{run['step']:,}/{run['steps']:,}",
            run["detail"].partition("\n")[0],
        )
        for run in result["runs"]
    ]
    nothing = [f'No run is submitted in "{result["namespace"]}".']
    yield from table([("run", "state", "step", ""), *rows]) if rows else nothing
